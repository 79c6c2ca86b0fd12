"""What differs between the client's systems where processes start and end."""

import os
import signal
import sys
from contextlib import suppress

# Besides Ctrl-C: a request to end, and a closed terminal or Ctrl-Break.
if sys.platform == "win32":
    ENDING_SIGNALS = (signal.SIGTERM, signal.SIGBREAK)
else:
    ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def end_with_children(pid: int) -> None:
    """The process must have been started with `start_new_session`."""
    if sys.platform == "win32":
        import psutil

        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.Error):
                    process.kill()
    else:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
