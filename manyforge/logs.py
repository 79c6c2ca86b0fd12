"""How work reports what it does, and how secrets are kept out of that."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote, urlsplit

Log = Callable[[str], None]  # takes one line, without its line end

MASK = "***"
# Hiding values such as "1" or "true" would garble the log and protect nothing.
SHORTEST_SECRET = 6

# Greedy up to the last "@", as pip and git read it: people leave an "@" in a password unescaped.
_URL_PASSWORD = re.compile(r"(://[^\s/:]{0,256}:)[^\s/?#\"<>]{1,4096}@")
# Forges take a token in place of the user name. Names such as "git" are short.
_URL_TOKEN = re.compile(r"(://)[^\s/:@?#\"<>]{20,4096}(?=:?@|:\*\*\*@)")
# Output that never ends its line must not fill the memory.
LONGEST_LINE = 1 << 20
_LINE_END = re.compile(r"\r*\n|\r+(?=[^\r\n])")


class LineSplitter:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._rest = ""

    def feed(self, chunk: bytes) -> None:
        text = self._rest + self._decoder.decode(chunk)
        *lines, self._rest = _LINE_END.split(text) if "\r" in text else text.split("\n")
        for line in lines:
            self._log(line)
        if len(self._rest) > LONGEST_LINE:
            self._log(self._rest)
            self._rest = ""

    def finish(self) -> None:
        if rest := (self._rest + self._decoder.decode(b"", final=True)).rstrip("\r"):
            self._log(rest)
        self._rest = ""


class Masker:
    """Hides the given values, and the password of any URL."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets for form in _forms(secret)}
        self._forms = tuple(form for form in forms if len(form) >= SHORTEST_SECRET)

    def mask(self, text: str) -> str:
        for form in self._forms:
            if form in text:
                text = self._without_secrets(text)
                break
        if "@" in text and "://" in text:
            text = _URL_TOKEN.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}@", text))
        return text

    def _without_secrets(self, text: str) -> str:
        """Secrets may overlap, and replacing one after another would leave a piece showing."""
        kept, position = [], 0
        for start, end in sorted(span for form in self._forms for span in _spans(form, text)):
            if start >= position:
                kept += [text[position:start], MASK]
            position = max(position, end)
        return "".join(kept) + text[position:]


def secrets_in(urls: Iterable[str | None]) -> Iterator[str]:
    """The passwords and tokens in them. A proxy's address may lack its scheme."""
    for text in filter(None, urls):
        with suppress(ValueError):
            url = urlsplit(text if "://" in text else f"//{text}")
            # A token often stands alone in the place of the user's name.
            if secret := url.password or url.username:
                yield from (secret, unquote(secret))
            yield from re.findall(r"/t/([^/]{8,})", url.path)  # conda's way to carry a token


def _forms(secret: str) -> Iterator[str]:
    """How a secret may be printed. Logs are masked line by line, so each line counts too."""
    if len(secret.strip()) < SHORTEST_SECRET:
        return
    yield secret.strip()
    yield from (line.strip() for line in secret.splitlines())
    yield from (quote(secret, safe=safe, errors="replace") for safe in ("", "/"))
    yield quote_plus(secret, errors="replace")
    yield unquote(secret)
    yield json.dumps(secret)[1:-1]
    yield repr(secret)[1:-1]


def _spans(form: str, text: str) -> Iterator[tuple[int, int]]:
    start = text.find(form)
    while start >= 0:
        yield start, start + len(form)
        start = text.find(form, start + 1)
