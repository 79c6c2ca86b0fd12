"""A Dask worker's side of a run: the runner for one machine, with a store of its own."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from manyforge.engines.protocol import Machine
from manyforge.errors import Cancelled, ForgeError, UnfitEnvironment
from manyforge.model.cell import Cell
from manyforge.model.results import Artifact
from manyforge.run.context import RunOptions, engine_for
from manyforge.run.job_cache import product_digest
from manyforge.run.runners.machine_runner import MachineRunner
from manyforge.run.store import Store

# Files cross the scheduler in pieces of this size, and none of them stays there.
CHUNK = 8 << 20
# A client that is silent for this long is dead, and its containers are removed.
ABANDONED_SECONDS = 300
_LONGEST_BACKLOG = 50_000
_PAUSE_SECONDS = 1.0  # Dask logs every question on the worker


@dataclass(frozen=True, kw_only=True)
class Abilities:
    machine: Machine
    capacity: int
    gpu: bool
    product: str

    def has_gpu_for(self, cell: Cell) -> bool:
        return cell.can_use_gpu_of(self.machine.arch) and self.gpu


class Session:
    """One client's run on this worker."""

    def __init__(self, options: RunOptions) -> None:
        self.heard_at = time.monotonic()
        self._engine = engine_for(options, lambda _: None)
        self._store = Store()
        self._runner = MachineRunner(self._engine, self._store, options.jobs)
        self._turns = threading.Semaphore(self._runner.capacity)
        self._backlogs: dict[str, deque[str]] = {}
        self._over: dict[str, threading.Event] = {}
        self.ended = threading.Event()

    def abilities(self) -> Abilities:
        return Abilities(
            machine=self._engine.machine(),
            capacity=self._runner.capacity,
            gpu=self._engine.has_gpu(),
            product=product_digest(),
        )

    def holds(self, artifact: Artifact) -> bool:
        return self._store.path(artifact).exists()

    def write(self, ticket: str, offset: int, chunk: bytes) -> None:
        with self._store.scratch(ticket).open("ab" if offset else "wb") as file:
            file.write(chunk)

    def accept(self, ticket: str, artifact: Artifact) -> bool:
        return self._store.accept(self._store.scratch(ticket), artifact)

    def read(self, artifact: Artifact, offset: int) -> bytes:
        with self._store.path(artifact).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK)

    def drain(self, ticket: str) -> str:
        """The next log lines of a task, each with its line end, after a pause if it still runs."""
        backlog, lines, size = self._backlogs.get(ticket), [], 0
        if len(backlog or ()) < _LONGEST_BACKLOG:
            self._over.setdefault(ticket, threading.Event()).wait(_PAUSE_SECONDS)
        while backlog and size < CHUNK:
            lines.append(backlog.popleft() + "\n")
            size += len(lines[-1])
        return "".join(lines)

    def perform(self, ticket: str, method: str, argument: object) -> object:
        backlog = self._backlogs.setdefault(ticket, deque())

        def log(line: str) -> None:
            while len(backlog) > _LONGEST_BACKLOG and not self.ended.wait(0.1):
                continue
            backlog.append(line)

        try:
            with self._turns:
                return getattr(self._runner, method)(argument, log)
        finally:
            self._over.setdefault(ticket, threading.Event()).set()

    def end(self) -> None:
        self.ended.set()
        self._runner.close()
        self._store.close()


_sessions: dict[str, Session] = {}


def _end_when_abandoned(run_id: str, session: Session) -> None:
    while not session.ended.wait(10):
        if time.monotonic() - session.heard_at > ABANDONED_SECONDS:
            session.end()
    del _sessions[run_id]


def _begin(run_id: str, options: RunOptions) -> Abilities:
    if run_id not in _sessions:
        _sessions[run_id] = session = Session(options)
        threading.Thread(target=_end_when_abandoned, args=(run_id, session), daemon=True).start()
    return _sessions[run_id].abilities()


def _in_session(run_id: str, method: str, *arguments: object) -> object:
    if (session := _sessions.get(run_id)) is None:
        raise Cancelled
    session.heard_at = time.monotonic()
    return getattr(session, method)(*arguments)


def _as_value(work: Callable[[], Any]) -> Any:
    """Dask would log a raised error together with the task's arguments."""
    try:
        return work()
    except (ForgeError, Cancelled) as error:
        return error
    except OSError as error:
        return UnfitEnvironment(f"on a worker: {error}", next_step="check that worker's disk")


def task(run_id: str, ticket: str, method: str, argument: object) -> Any:
    """Long work, as a Dask task."""
    return _as_value(partial(_in_session, run_id, "perform", ticket, method, argument))


# `Client.run` calls these in the worker's event loop, which must not be blocked.
async def begin(run_id: str, options: RunOptions) -> Any:
    return await asyncio.to_thread(_as_value, partial(_begin, run_id, options))


async def ask(run_id: str, method: str, *arguments: object) -> Any:
    return await asyncio.to_thread(_as_value, partial(_in_session, run_id, method, *arguments))
