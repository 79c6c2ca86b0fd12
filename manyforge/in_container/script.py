"""The user's shell lines as a script that no failure slips through."""

import subprocess
from collections.abc import Iterable

# `set -e` overlooks a failure in the first half of `a && b`.
_STOP_ON_FAILURE = 'manyforge_status=$?; [ "$manyforge_status" = 0 ] || exit "$manyforge_status"'


def _is_complete(text: str) -> bool:
    parsed = subprocess.run(["bash", "-n"], input=text.encode(), capture_output=True, check=False)
    return not (parsed.returncode or parsed.stderr or text.endswith("\\\n"))


def strict_script(entries: Iterable[str]) -> str:
    """One script, so that `cd` and variables carry on, which any failing line or pipe ends."""
    script, command = "set -eo pipefail\n", ""
    for line in "\n".join(entries).split("\n"):
        command += line + "\n"
        if _is_complete(command):
            script, command = f"{script}{command}{_STOP_ON_FAILURE}\n", ""
    return script + command
