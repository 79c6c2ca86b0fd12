"""Starting, killing and removing a container."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.utils import version_lt

from manyforge.daemon.connection import time_limit

_KILL_SECONDS = 60
_TURN_SECONDS = 60  # a daemon that hangs already must not hold up each caller in turn
_API_OF_DOCKER_23 = "1.42"
_changing_networks = threading.Lock()


@contextmanager
def _turn(api: APIClient) -> Iterator[None]:
    """Docker 20.10 can deadlock if one container leaves a network as another joins or leaves it.

    Only a restart of the daemon ends that: https://github.com/moby/moby/issues/46661
    """
    is_affected = version_lt(api.api_version, _API_OF_DOCKER_23)
    has_turn = is_affected and _changing_networks.acquire(timeout=_TURN_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            _changing_networks.release()


def start_container(api: APIClient, container: str) -> None:
    with _turn(api):
        api.start(container)


def kill_container(api: APIClient, container: str) -> None:
    """The daemon answers once the container has left its network, or refuses if it has ended."""
    with _turn(api), time_limit(api, _KILL_SECONDS), suppress(APIError):
        api.kill(container)


def remove_container(api: APIClient, container: str) -> None:
    """Remove a container and its anonymous volumes, and wait until it is gone."""
    kill_container(api, container)  # apart, since deleting its files is slow and needs no turn
    with suppress(NotFound):
        try:
            api.remove_container(container, force=True, v=True)
        except APIError as error:
            if error.status_code != 409:
                raise
            api.wait(container, condition="removed", timeout=60)
