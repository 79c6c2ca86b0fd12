"""How work reports what it does, and how secrets are kept out of that."""

import base64
import codecs
import html
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote, urlsplit

Log = Callable[[str], None]  # takes one line, without its line end

MASK = "***"
# Hiding values such as "1" or "true" would garble the log and protect nothing.
SHORTEST_SECRET = 6
# Text is cut in many places, also by the build's own tools, so a piece this long is hidden too.
_SHORTEST_PIECE = 12
_SHORTEST_PIECE_OF_TEXT = 20  # a path, a URL or words have much in common with harmless lines
_STRIDE = _SHORTEST_PIECE // 2
_CUT = re.compile(r" ?(?:\.\.\.|…) ?|\Z")
_TERMINAL_CODES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]+[0-~])"
    r"|[\x00-\x08\x0e-\x1f\x7f]"
)
_QUOTING = ("\\", "'", '"', "$")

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


def plain_text(text: str) -> str:
    """Remove colours and the other codes that a terminal does not show."""
    return _TERMINAL_CODES.sub("", text)


class _Remnants:
    """Finds what a cut has left of secrets."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._windows: set[str] = set()
        self._heads: set[str] = set()
        self._tails: set[str] = set()
        for secret in secrets:
            is_token = re.fullmatch(r"[^\s/]\S*", secret) and "://" not in secret
            length = _SHORTEST_PIECE if is_token else _SHORTEST_PIECE_OF_TEXT
            for form in _encoded_forms(secret):
                self._windows.update(
                    part for part in _windows(form, length) if part == part.strip()
                )
            # Beside the mark of a cut, a shorter piece is known for what it is.
            for size in range(SHORTEST_SECRET, length) if is_token else ():
                self._heads.add(secret[:size])
                self._tails.add(secret[-size:])
        self._samples = {part for window in self._windows for part in _windows(window, _STRIDE)}

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        # Every window covers one of these samples, and most lines have none.
        if not self._samples.isdisjoint(_windows(text, _STRIDE, step=_STRIDE)):
            for length in (_SHORTEST_PIECE, _SHORTEST_PIECE_OF_TEXT):
                for start, window in enumerate(_windows(text, length)):
                    if window in self._windows:
                        yield start, start + length
        for cut in _CUT.finditer(text):
            start, end = cut.span()
            for size in range(SHORTEST_SECRET, _SHORTEST_PIECE):
                if size <= start and text[start - size : start] in self._heads:
                    yield start - size, start
                if text[end : end + size] in self._tails:
                    yield end, end + size


def _windows(text: str, length: int, step: int = 1) -> Iterator[str]:
    return (text[start : start + length] for start in range(0, len(text) - length + 1, step))


class Masker:
    """Hides the given values, what a cut leaves of them, and the password of any URL."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        pieces = {piece for secret in secrets for piece in _pieces(secret)}
        forms = {form for piece in pieces for form in _encoded_forms(piece)}
        patterns = {re.escape(form) for form in forms if len(form) >= SHORTEST_SECRET}
        patterns.update(filter(None, map(_however_quoted, pieces)))
        self._patterns = tuple(map(re.compile, patterns))
        self._remnants = _Remnants(pieces)

    def finds(self, text: str) -> bool:
        """Whether `text` holds one of the given values."""
        return any(pattern.search(text) for pattern in self._patterns)

    def mask(self, text: str) -> str:
        """Hide the secrets. Colours could split one, so a text that holds one loses its colours."""
        if (plain := plain_text(text)) != text and (masked := self._mask(plain)) != plain:
            return masked
        return self._mask(text)

    def _mask(self, text: str) -> str:
        if self._patterns:
            text = self._without_secrets(text)
        if "@" in text and "://" in text:
            text = _URL_TOKEN.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}@", text))
        return text

    def _without_secrets(self, text: str) -> str:
        """Secrets may overlap, and replacing one after another would leave a piece showing."""
        kept, position = [], 0
        whole = (span for pattern in self._patterns for span in _spans(pattern, text))
        for start, end in sorted((*whole, *self._remnants.spans(text))):
            if start >= position:
                kept += [text[position:start], MASK]
            position = max(position, end)
        return "".join(kept) + text[position:]


def secrets_in(urls: Iterable[str | None]) -> Iterator[str]:
    """Yield the passwords and tokens in URLs. A proxy's address may lack its scheme."""
    for text in filter(None, urls):
        with suppress(ValueError):
            url = urlsplit(text if "://" in text else f"//{text}")
            # A token often stands alone in the place of the user's name.
            if secret := url.password or url.username:
                yield from (secret, unquote(secret))
            yield from re.findall(r"/t/([^/]{8,})", url.path)  # conda's way to carry a token


def _pieces(secret: str) -> set[str]:
    """Return the secret and each of its lines, because logs are masked line by line."""
    pieces = {secret, secret.strip(), *(line.strip() for line in secret.splitlines())}
    return {piece for piece in pieces if len(piece.strip()) >= SHORTEST_SECRET}


def _encoded_forms(secret: str) -> Iterator[str]:
    yield from (secret, unquote(secret), quote_plus(secret, errors="replace"))
    yield from (quote(secret, safe=safe, errors="replace") for safe in ("", "/"))
    yield from (json.dumps(secret)[1:-1], repr(secret)[1:-1], html.escape(secret))
    data = secret.encode(errors="replace")
    yield base64.b64encode(data).decode()
    for skipped in range(3):  # inside a longer text, as in `Authorization: Basic`
        yield base64.b64encode(data[skipped:][: (len(data) - skipped) // 3 * 3]).decode()


def _however_quoted(secret: str) -> str | None:
    """A pattern for what any number of shells, Pythons and makes turn `secret` into.

    They add and drop only the characters of `_QUOTING`, and spell out what is not printable.
    """
    parts = [part for part in re.findall(r"(?s)[A-Za-z0-9]+|.", secret) if part not in _QUOTING]
    if len("".join(parts)) < SHORTEST_SECRET - 2:
        return None
    return f"[{re.escape(''.join(_QUOTING))}]*+".join(map(_however_escaped, parts))


def _however_escaped(part: str) -> str:
    if part.isascii() and part.isprintable():
        return re.escape(part)
    data = part.encode(errors="replace")
    spellings = (
        json.dumps(part)[1:-1],
        ascii(part)[1:-1],
        repr(data)[2:-1],
        "".join(f"\\{byte:03o}" for byte in data),
    )
    escapes = (re.escape(spelling.lstrip("\\")).replace(r"\\", r"\\+") for spelling in spellings)
    return f"(?:{'|'.join(dict.fromkeys([re.escape(part), *escapes]))})"


def _spans(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    found = pattern.search(text)
    while found:
        yield found.span()
        found = pattern.search(text, found.start() + 1)
