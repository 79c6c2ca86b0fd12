"""Pulling and pushing. The daemon reports a failure in mid-stream, not by its status."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import tenacity
from docker.errors import APIError
from docker.utils import parse_repository_tag
from requests import RequestException
from urllib3.exceptions import HTTPError

from manyforge.daemon.connection import Daemon, docker_platform
from manyforge.errors import UnfitEnvironment
from manyforge.files import disk_full
from manyforge.logs import Log

Event = Mapping[str, Any]

ATTEMPTS = 4
_ABSENT = re.compile(r"not found|manifest unknown|no matching manifest|does not (exist|match)")
_REFUSED = re.compile(r"denied|unauthorized|authentication|auth credentials|invalid reference")


class RegistryError(UnfitEnvironment):
    """The registry could not be reached, or the transfer broke."""


class Refused(RegistryError):
    """The registry said no, and a retry would not help."""


class Absent(Refused):
    """The registry has no such image."""


@dataclass(frozen=True)
class Registries:
    daemon: Daemon
    check_open: Callable[[], None]  # raises in order to end a transfer

    def pull(self, name: str, *, arch: str, log: Log) -> None:
        repository, tag = parse_repository_tag(name)
        api, platform = self.daemon.api, docker_platform(arch)
        start = partial(api.pull, repository, tag, stream=True, decode=True, platform=platform)
        log(f"pulling {name}")
        _transfer(f"pull {name!r}", lambda: self._while_open(start()), log)

    def push(self, name: str, *, log: Log) -> None:
        repository, tag = parse_repository_tag(name)
        start = partial(self.daemon.api.push, repository, tag, stream=True, decode=True)
        log(f"pushing {name}")
        _transfer(f"push {name!r}", lambda: self._while_open(start()), log)

    def have(self, name: str) -> bool:
        try:
            self.daemon.api.inspect_distribution(name)
        except APIError:
            return False  # if the cause is another, the push that follows reports it
        return True

    def _while_open(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            self.check_open()
            yield event


def _transfer(action: str, start: Callable[[], Iterable[Event]], log: Log) -> None:
    def announce(state: tenacity.RetryCallState) -> None:
        log(f"{state.outcome and state.outcome.exception()}; trying again")

    for attempt in tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: type(error) is RegistryError),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.5),
        before_sleep=announce,
        reraise=True,
    ):
        with attempt:
            if problem := _follow(start, log):
                raise _explain(action, problem)


def _follow(start: Callable[[], Iterable[Event]], log: Log) -> str | None:
    try:
        for event in start():
            if "error" in event:
                return str(event["error"])
            if event.get("status") in ("Pull complete", "Pushed"):
                log(f"layer {event.get('id')}: {event['status'].lower()}")
    except APIError as error:
        return str(error.explanation or error)
    except (RequestException, HTTPError) as error:
        return str(error)
    return None


def _explain(action: str, problem: str) -> UnfitEnvironment:
    cause = f"cannot {action}: {problem}"
    if "no space left" in problem:
        return disk_full("the Docker daemon's images")
    if _ABSENT.search(problem):
        return Absent(cause, next_step="check the image's name, tag and platform")
    if _REFUSED.search(problem):
        return Refused(cause, next_step="check the name, and `docker login` to its registry")
    return RegistryError(cause, next_step="check that the Docker daemon reaches the registry")
