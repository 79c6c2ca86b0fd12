"""One command in a running container."""

import os
import select
import shutil
import struct
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from docker import APIClient

from manyforge.daemon.connection import time_limit
from manyforge.daemon.endpoint import PIPE_ERRORS
from manyforge.logs import LineSplitter, Log

# A silent stream is either a quiet compiler or a dead connection. This often, ask which.
QUIET_SECONDS = 20.0
ANSWER_SECONDS = 120
# docker-py drops output that arrives together with the HTTP headers, so the command waits for
# a line from us before it starts.
_AFTER_HANDSHAKE = ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null 2>&1', "sh")
_FRAME = struct.Struct(">BxxxL")


@contextmanager
def _attached(api: APIClient, exec_id: str, *, terminal: bool = False) -> Iterator[Any]:
    wrapper: Any = api.exec_start(exec_id, socket=True, tty=terminal)
    with closing(getattr(wrapper, "_sock", wrapper)) as connection, closing(wrapper):
        try:
            yield connection
        finally:
            if response := getattr(wrapper, "_response", None):
                response.close()


def _received(connection: Any) -> bytes:
    """Read a chunk, which is empty at the end. On a named pipe, only this call keeps a timeout."""
    buffer = bytearray(1 << 16)
    with suppress(*PIPE_ERRORS):
        return bytes(buffer[: connection.recv_into(buffer)])
    return b""


def _payloads(pending: bytearray) -> Iterator[tuple[int, bytes]]:
    """Take the complete frames off the front: (stream number, bytes)."""
    while len(pending) >= _FRAME.size:
        stream, size = _FRAME.unpack_from(pending)
        end = _FRAME.size + size
        if len(pending) < end:
            return
        yield stream, bytes(pending[_FRAME.size : end])
        del pending[:end]


def _state(api: APIClient, exec_id: str) -> Mapping[str, Any]:
    with time_limit(api, ANSWER_SECONDS):
        state: Mapping[str, Any] = api.exec_inspect(exec_id)
    return state


def _exit_status(api: APIClient, exec_id: str) -> int:
    """The end of the stream proves nothing: only the daemon knows how the command ended."""
    for pause in (0.01, 0.05, 0.2, 0.5, 1, 2, 0):
        state = _state(api, exec_id)
        if not state["Running"] and state["ExitCode"] is not None:
            return int(state["ExitCode"])
        time.sleep(pause)
    raise ConnectionError("the output stream ended while the command was still running")


def run_command(
    api: APIClient,
    container: str,
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    log: Log,
    timeout: float | None,
) -> int:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    command = [*_AFTER_HANDSHAKE, *argv]
    exec_id = api.exec_create(container, command, stdin=True, environment=dict(env))["Id"]
    lines, pending = LineSplitter(log), bytearray()
    with _attached(api, exec_id) as connection:
        connection.sendall(b"\n")
        while (left := deadline - time.monotonic()) > 0:
            connection.settimeout(min(QUIET_SECONDS, left))
            try:
                chunk = _received(connection)
            except TimeoutError:
                if _state(api, exec_id)["Running"]:
                    continue
                chunk = b""
            if not chunk:
                lines.finish()
                return _exit_status(api, exec_id)
            pending += chunk
            for _, payload in _payloads(pending):
                lines.feed(payload)
    raise TimeoutError


@contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios
    import tty

    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


def _send_lines(connection: Any) -> None:
    """A named pipe cannot be closed in one direction, so the shell is told to end."""
    with suppress(OSError, RuntimeError, *PIPE_ERRORS):
        for line in sys.stdin:
            connection.sendall(line.encode())
        connection.sendall(b"\nexit\n")


def _relay(connection: Any) -> Iterator[bytes]:
    """Send standard input to the command, and yield what comes back."""
    connection.settimeout(None)
    if sys.platform == "win32":  # its `select` takes only sockets
        threading.Thread(target=_send_lines, args=[connection], daemon=True).start()
        yield from iter(lambda: _received(connection), b"")
        return
    sources = [connection, sys.stdin]
    while True:
        ready, _, _ = select.select(sources, [], [])
        if connection in ready:
            if not (chunk := connection.recv(1 << 16)):
                return
            yield chunk
        elif typed := os.read(sys.stdin.fileno(), 1 << 16):
            connection.sendall(typed)
        else:
            sources.remove(sys.stdin)
            with suppress(OSError):
                connection.shutdown(1)


def interact(api: APIClient, container: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
    terminal = sys.stdin.isatty() and sys.stdout.isatty() and sys.platform != "win32"
    variables = {**env, "TERM": os.environ.get("TERM", "xterm")}
    created = api.exec_create(
        container, list(argv), stdin=True, tty=terminal, environment=variables
    )
    with _attached(api, created["Id"], terminal=terminal) as connection:
        if terminal:
            size = shutil.get_terminal_size()
            api.exec_resize(created["Id"], height=size.lines, width=size.columns)
            with _raw_terminal():
                for chunk in _relay(connection):
                    sys.stdout.buffer.write(chunk)
                    sys.stdout.flush()
        else:
            pending = bytearray()
            for chunk in _relay(connection):
                pending += chunk
                for number, payload in _payloads(pending):
                    stream = sys.stderr if number == 2 else sys.stdout
                    stream.buffer.write(payload)
                    stream.flush()
    return _exit_status(api, created["Id"])
