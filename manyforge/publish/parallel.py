"""Work on many files at once, and say how it goes."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from threading import Event
from typing import NoReturn, Protocol, TypeVar

from manyforge.errors import ForgeError
from manyforge.reports.manifest import shortened
from manyforge.storage.protocol import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = 8


class Watcher(Protocol):
    """Receives the progress of a publish. `advance` is called from several threads."""

    def begin(self, step: str, files: int, size: int) -> None: ...

    def advance(self, files: int, size: int) -> None: ...

    def warn(self, message: str) -> None: ...


def map_parallel(
    step: str,
    work: Callable[[Item, Progress], Result],
    items: Sequence[Item],
    watcher: Watcher,
    *,
    size: int = 0,
) -> list[Result]:
    """Return the results in order. An error or an interruption stops the other transfers."""
    if not items:
        return []
    stopping = Event()

    def progress(count: int) -> None:
        if stopping.is_set():
            raise CancelledError
        watcher.advance(0, count)

    def perform(item: Item) -> Result:
        outcome = work(item, progress)
        watcher.advance(1, 0)
        return outcome

    watcher.begin(step, len(items), size)
    pool = ThreadPoolExecutor(WORKERS)
    try:
        futures = [pool.submit(perform, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def refuse(cause: str, problems: Sequence[str], next_step: str) -> NoReturn:
    """Fail with all that is wrong at once."""
    lines = shortened(problems)
    raise ForgeError("\n  ".join([f"{cause}:" if lines else cause, *lines]), next_step=next_step)
