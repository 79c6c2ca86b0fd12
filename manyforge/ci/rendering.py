"""Fill in the files of `templates/`, whose blanks are written `@name@`."""

import json
import re
import textwrap
from importlib.metadata import PackageNotFoundError, distribution
from importlib.resources import files
from typing import Any

# JSON's strings are YAML's too, but for these characters, which YAML wants escaped.
_NOT_PLAIN = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_BLANK = re.compile(r"^( *)@(\w+)@$|@(\w+)@", re.MULTILINE)
_NAME = "manyforge[s3]"
# No login and no query: they may be secrets, and the workflow is committed.
_PLAIN_URL = re.compile(r"(https?://|ssh://(git@)?)[\w.:/~%+-]+", re.ASCII)


def quoted(value: str) -> str:
    """A YAML string."""
    text = json.dumps(value, ensure_ascii=False)
    return _NOT_PLAIN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def render(template: str, **values: str) -> str:
    """A blank that is alone on its line takes a block, which is indented as the blank is."""

    def filled(blank: re.Match[str]) -> str:
        if blank[3]:
            return values[blank[3]]
        return textwrap.indent(values[blank[2]].rstrip("\n"), blank[1])

    return _BLANK.sub(filled, (files("manyforge.ci") / "templates" / template).read_text("utf-8"))


def installing() -> dict[str, str]:
    """The blanks with which a workflow installs manyforge."""
    return {
        "install": quoted(requirement()),
        "install_advice": render("install-advice.yml"),
        "install_it": render("install.sh"),
    }


def requirement() -> str:
    """Where a workflow installs manyforge from: where this one came from, if a runner can.

    Otherwise nothing: whoever registers the name on a public index would run with the secrets.
    """
    origin = _direct_url()
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    if not _PLAIN_URL.fullmatch(url):
        return ""
    if vcs:
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f"{_NAME} @ {url}"


def _direct_url() -> dict[str, Any]:
    """What the installer recorded (PEP 610); nothing after an install from an index."""
    try:
        return dict(json.loads(distribution("manyforge").read_text("direct_url.json") or "{}"))
    except (PackageNotFoundError, ValueError):
        return {}
