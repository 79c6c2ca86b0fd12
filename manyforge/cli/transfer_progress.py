"""The progress of a publish, on standard error: a bar on a terminal, lines in a pipe."""

import sys
import time
from threading import Lock
from typing import Self

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from manyforge.cli.output import note

HEARTBEAT_SECONDS = 10.0


class TransferProgress:
    def __init__(self) -> None:
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._bar.add_task("reading the destination", total=None)
        self._is_live = sys.stderr.isatty()
        self._lock = Lock()
        self._step = ""
        self._files = self._size = self._files_done = self._size_done = 0
        self._said_at = 0.0

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if self._is_live:
            self._bar.stop()

    def begin(self, step: str, files: int, size: int) -> None:
        if not self._is_live and step != self._step:
            amount = f": {files} {'file' if files == 1 else 'files'}, {decimal(size)}"
            note(step + (amount if size else ""))
            self._said_at = time.monotonic()
        self._step, self._files, self._size = step, files, size
        self._files_done = self._size_done = 0
        self._bar.reset(self._task, total=size or files, description=step)

    def advance(self, files: int, size: int) -> None:
        with self._lock:
            self._files_done += files
            self._size_done += size
            if self._is_live:
                done = self._size_done if self._size else self._files_done
                self._bar.update(self._task, completed=done, description=self._state())
            elif time.monotonic() - self._said_at >= HEARTBEAT_SECONDS:
                self._said_at = time.monotonic()
                note(self._state())

    def _state(self) -> str:
        sizes = f", {decimal(self._size_done)} of {decimal(self._size)}" if self._size else ""
        return f"{self._step}: {self._files_done} of {self._files}{sizes}"

    def warn(self, message: str) -> None:
        with self._lock:
            note(f"warning: {message}")
