"""Where a workflow installs manyforge from: where this one came from, if a runner can reach it."""

import json
import re
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any

from manyforge import __version__

_NAME = "manyforge[s3]"
# No login and no query: they may be secrets, and the workflow is committed.
_PLAIN_URL = re.compile(r"(https?://|ssh://(git@)?)[\w.:/~%+-]+", re.ASCII)


def requirement() -> str:
    origin = _direct_url()
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    if not _PLAIN_URL.fullmatch(url):
        return f"{_NAME}=={__version__}"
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
