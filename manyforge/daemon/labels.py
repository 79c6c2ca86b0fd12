"""Labels that name the process a container belongs to, so that orphans can be found."""

import contextlib
import functools
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from docker import APIClient
from docker.errors import APIError

from manyforge.daemon.containers import kill_container

HOST = "manyforge.owner.host"
BOOT = "manyforge.owner.boot"
PID = "manyforge.owner.pid"
STARTED = "manyforge.owner.started"
_PROC = Path("/proc")


def owner_labels() -> dict[str, str]:
    pid = os.getpid()
    return {HOST: _host(), BOOT: _boot(), PID: str(pid), STARTED: _start_time(pid) or ""}


def remove_orphans(api: APIClient) -> int:
    """Remove the containers, and their anonymous volumes, of this host's dead processes."""
    removed = 0
    for container in api.containers(all=True, filters={"label": f"{HOST}={_host()}"}):
        if not _owner_lives(container["Labels"]):
            kill_container(api, container["Id"])
            with contextlib.suppress(APIError):  # another run is removing it too
                api.remove_container(container["Id"], force=True, v=True)
                removed += 1
    return removed


def _owner_lives(labels: Mapping[str, str]) -> bool:
    if not labels.get(PID, "").isdecimal():
        return True
    if labels.get(BOOT) != _boot():
        return False
    pid = int(labels[PID])
    try:
        if sys.platform != "win32":  # where signal 0 is Ctrl-C
            os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True  # another user's, whose start time may be hidden
    return _start_time(pid) == labels.get(STARTED)


@functools.cache
def _host() -> str:
    """Identify the process-id namespace. CI jobs can share a host name and a daemon."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts.append(str((_PROC / "self/ns/pid").stat().st_ino))
    with contextlib.suppress(OSError):
        parts.append(Path("/etc/machine-id").read_text().strip()[:8])
    return "/".join(parts)


@functools.cache
def _boot() -> str:
    try:
        return (_PROC / "sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""  # without /proc, start times are dates and so tell boots apart


def _start_time(pid: int) -> str | None:
    """Return when a process started, or None if it has ended."""
    if sys.platform == "win32":
        import psutil

        try:
            return f"{psutil.Process(pid).create_time():.0f}"
        except psutil.NoSuchProcess:
            return None
    if (_PROC / "self/stat").exists():
        try:
            fields = (_PROC / f"{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        return None if fields[0] == b"Z" else fields[19].decode()
    shown = subprocess.run(
        ["/bin/ps", "-o", "lstart=", "-p", str(pid)],
        capture_output=True,
        text=True,
        env={"LC_ALL": "C", "TZ": "UTC"},
        check=False,
    )
    return shown.stdout.strip() or None
