"""The client's connection to one Dask worker: files, tasks and their logs."""

import secrets
import threading
from dataclasses import dataclass, field
from typing import Any

from manyforge.logs import Log
from manyforge.model.results import Artifact
from manyforge.run.cluster import worker
from manyforge.run.store import Store


class WorkerLost(Exception):
    pass


def unwrapped(answer: Any) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer


@dataclass(frozen=True, kw_only=True, eq=False)
class Connection:
    client: Any
    run_id: str
    address: str
    abilities: worker.Abilities
    _sending: threading.Lock = field(default_factory=threading.Lock)

    def ask(self, method: str, *arguments: object) -> Any:
        try:
            if self.address not in self.client.nthreads():
                raise WorkerLost  # asking would wait for a connection that never comes
            answers = self.client.run(
                worker.ask, self.run_id, method, *arguments, workers=[self.address]
            )
        except OSError as error:
            raise WorkerLost from error
        return unwrapped(answers[self.address])

    def send(self, store: Store, artifact: Artifact) -> None:
        with self._sending:  # jobs that start together need the same source
            if self.ask("holds", artifact):
                return
            ticket = secrets.token_hex(8)
            with store.path(artifact).open("rb") as file:
                for offset in range(0, artifact.size or 1, worker.CHUNK):
                    self.ask("write", ticket, offset, file.read(worker.CHUNK))
            if not self.ask("accept", ticket, artifact):
                raise WorkerLost

    def fetch(self, store: Store, artifact: Artifact) -> None:
        with (scratch := store.scratch()).open("wb") as file:
            for offset in range(0, artifact.size, worker.CHUNK):
                file.write(self.ask("read", artifact, offset))
        if not store.accept(scratch, artifact):
            raise WorkerLost

    def perform(self, method: str, argument: object, log: Log) -> Any:
        ticket = secrets.token_hex(8)
        future = self.client.submit(
            worker.task,
            self.run_id,
            ticket,
            method,
            argument,
            key=f"manyforge-{method}-{ticket}",
            workers=[self.address],
            pure=False,
        )
        try:
            while True:
                ended = future.done()
                text = self.ask("drain", ticket)
                for line in text.split("\n")[:-1]:
                    log(line)
                if ended and not text:
                    return unwrapped(self._result(future))
        finally:
            future.release()

    def _result(self, future: Any) -> Any:
        try:
            return future.result(timeout=60)
        except (OSError, TimeoutError) as error:
            raise WorkerLost from error
        except Exception as error:
            if future.status == "error" and type(error).__name__ != "KilledWorker":
                raise
            raise WorkerLost from error
