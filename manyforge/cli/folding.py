"""A job's log as a group that GitHub or GitLab shows folded. The log's text stays text."""

import os
import secrets
import time
from pathlib import Path

from manyforge.reports.log_text import last_lines

_LINES = 200  # GitLab keeps 4 MB of a job's output; the whole log is in the wheelhouse


def folded(title: str, log: Path) -> list[str]:
    """Return the log as a folded group for GitHub or GitLab, and nothing elsewhere."""
    token = secrets.token_hex(16)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        before, after = (
            [f"::group::{title}", f"::stop-commands::{token}"],
            [f"::{token}::", "::endgroup::"],
        )
    elif os.environ.get("GITLAB_CI") == "true":
        # A marker needs control characters, and the log's lines have lost theirs.
        section = f"{int(time.time())}:{token}"
        before = [f"\x1b[0Ksection_start:{section}[collapsed=true]\r\x1b[0K{title}"]
        after = [f"\x1b[0Ksection_end:{section}\r\x1b[0K"]
    else:
        return []
    lines = last_lines(log, _LINES)
    return [*before, *lines, *after] if lines else []
