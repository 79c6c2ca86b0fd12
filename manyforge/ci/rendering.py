"""Render the Jinja templates of the workflows."""

import json
import re
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any

import jinja2
from jinja2.runtime import Context

# JSON's strings are YAML's too, but for these characters, which YAML wants escaped.
_NOT_PLAIN = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_NAME = "manyforge[s3]"
# No login and no query: they may be secrets, and the workflow is committed.
_PLAIN_URL = re.compile(r"(https?://|ssh://(git@)?)[\w.:/~%+-]+", re.ASCII)


def quoted(value: str) -> str:
    """Return `value` as a YAML string."""
    text = json.dumps(value, ensure_ascii=False)
    return _NOT_PLAIN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def render(template: str, **values: object) -> str:
    """Render a template. It can take in another with `part(name)`, which sees the same values."""
    return _environment().get_template(template).render({"install": requirement(), **values})


@jinja2.pass_context
def _part(context: Context, template: str, **values: object) -> str:
    return _environment().get_template(template).render(context.get_all() | values).rstrip("\n")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("manyforge.ci"),
        undefined=jinja2.StrictUndefined,
        # Jinja's usual delimiters would clash with GitHub's `${{ }}` and the shell's `${# }`.
        variable_start_string="@{",
        variable_end_string="}@",
        block_start_string="@%",
        block_end_string="%@",
        comment_start_string="@#",
        comment_end_string="#@",
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["quoted"] = quoted
    environment.globals["part"] = _part
    return environment


def requirement() -> str:
    """Return the URL requirement that this manyforge came from, if a runner can use it.

    Otherwise return nothing. A bare name is unsafe, because whoever registered it on a public index
    would run with the workflow's secrets.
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
    """Return what the installer recorded (PEP 610). An install from an index records nothing."""
    try:
        return dict(json.loads(distribution("manyforge").read_text("direct_url.json") or "{}"))
    except (PackageNotFoundError, ValueError):
        return {}
