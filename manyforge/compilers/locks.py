"""File locks, which work between containers and end with their holder."""

import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from manyforge.compilers import memory
from manyforge.compilers.call_log import COMPILING, WAITING_FOR_SLOT, note_doing
from manyforge.compilers.config import Config

_POLL_SECONDS = 0.04
_LONGEST_SLEEP = 0.25  # seconds; a holder that is killed rings no bell
_DIGITS = 16
_BEGAN = time.time_ns()  # a shim's process is one compile


def _opened(path: str) -> int:
    with suppress(FileNotFoundError):
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _takes(handle: int, *, wait: bool = False) -> bool:
    import fcntl  # late, because a client on Windows imports the store, and has no such module

    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def try_lock(path: str) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another has it."""
    if _takes(handle := _opened(path)):
        return handle
    os.close(handle)
    return None


def is_held(path: str) -> bool:
    handle = try_lock(path)
    if handle is not None:
        os.close(handle)
    return handle is None


@contextmanager
def holding(path: str, meanwhile: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Wait for the lock. `meanwhile` is called again and again, until it has no more to do."""
    handle = _opened(path)
    try:
        while not _takes(handle) and meanwhile():
            time.sleep(_POLL_SECONDS)
        _takes(handle, wait=True)
        yield
    finally:
        os.close(handle)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def _reserved(path: str) -> int:
    """The memory that a slot's holder has asked for."""
    with open(path, "rb") as stream:
        return int(stream.read(_DIGITS) or 0)


def _free_slots(config: Config, wanted: int, room: int) -> list[int]:
    """Take slots as far as their memory fits. With nothing running, one always does."""
    free, reserved = [], 0
    for number in range(config.slots):
        if (handle := try_lock(path := f"{config.cache}/slots/{number}")) is None:
            reserved += _reserved(path)
        else:
            free.append(handle)
    if not free:
        return []
    need = room if config.alone else min(memory.need(config), room)
    fitting = min(wanted, max(0, room - reserved) // max(need, 1))
    for handle in free[:fitting]:
        with suppress(OSError):  # a full disk is for the compiler to report
            os.write(handle, b"%0*d" % (_DIGITS, need))
    for handle in free[fitting:]:
        os.close(handle)
    return free[:fitting]


def _tickets(config: Config) -> list[str]:
    """One for each step that waits for a slot. They sort in the order of their turns."""
    folder = f"{config.cache}/slots/tickets"
    return [f"{folder}/{name}" for name in os.listdir(folder)] if os.path.isdir(folder) else []


def _wait_for_earlier(config: Config, ticket: str) -> None:
    while earlier := max((other for other in _tickets(config) if other < ticket), default=None):
        with holding(earlier):
            _remove(earlier)  # its holder may have been killed


def _bell(config: Config) -> str:
    """A named pipe. All who have it open wake when a writer has come and gone."""
    return f"{config.cache}/slots/bell"


def _ring(config: Config) -> None:
    with suppress(OSError):  # nobody listens
        os.close(os.open(_bell(config), os.O_WRONLY | os.O_NONBLOCK))


@contextmanager
def _listening(config: Config) -> Iterator[Callable[[], object]]:
    """Yield a function that sleeps until the bell has rung in this block."""
    with suppress(OSError):
        os.mkfifo(_bell(config))
    with ExitStack() as afterwards:
        sleeper = select.poll()
        with suppress(OSError):  # not every file system has named pipes
            sleeper.register(handle := os.open(_bell(config), os.O_RDONLY | os.O_NONBLOCK))
            afterwards.callback(os.close, handle)
        yield lambda: sleeper.poll(_LONGEST_SLEEP * 1000)


def _take_in_turn(config: Config, wanted: int, since: int) -> list[int]:
    room = int(memory.memory_size() * memory.HEADROOM)
    folder, name = f"{config.cache}/slots", f"{since}-{time.time_ns()}-{os.urandom(4).hex()}"
    os.makedirs(f"{folder}/tickets", exist_ok=True)
    with holding(f"{folder}/{name}"):
        os.rename(f"{folder}/{name}", ticket := f"{folder}/tickets/{name}")  # never seen unheld
        while True:
            _wait_for_earlier(config, ticket)
            with _listening(config) as sleep:
                with holding(f"{folder}/queue"):
                    if handles := _free_slots(config, wanted, room):
                        _remove(ticket)
                        return handles
                sleep()


def has_idle_slot(config: Config) -> bool:
    if any(map(is_held, _tickets(config))):
        return False
    return not all(is_held(f"{config.cache}/slots/{number}") for number in range(config.slots))


@contextmanager
def slots(config: Config, wanted: int = 1, *, gives_way: bool = False) -> Iterator[int]:
    """Wait for a slot and its memory, take up to `wanted`, and yield how many.

    The oldest compile goes first, so that the build can soon start its next one. A step that
    `gives_way` lets all pass that have begun, and so is left to fill a core at the build's end.
    """
    note_doing(config.work, WAITING_FOR_SLOT)
    handles = _take_in_turn(config, wanted, time.time_ns() if gives_way else _BEGAN)
    note_doing(config.work, COMPILING)
    try:
        yield len(handles)
    finally:
        for handle in handles:
            os.close(handle)
        _ring(config)
