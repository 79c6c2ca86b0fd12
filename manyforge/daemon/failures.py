"""What the daemon, and the way to it, can do wrong."""

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager

import requests
import urllib3
from docker.errors import APIError

from manyforge.daemon.connection import Daemon
from manyforge.errors import SandboxLost, UnfitEnvironment
from manyforge.files import disk_full

_CUT = (
    ConnectionError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
    tarfile.ReadError,
)


@contextmanager
def daemon_errors(daemon: Daemon) -> Iterator[None]:
    """Turn those into errors that the user can act on."""
    try:
        yield
    except _CUT as error:
        raise SandboxLost(
            f"lost the connection to the Docker daemon at {daemon.endpoint}: {error}",
            next_step="check the daemon and the network, then run again: finished jobs are kept",
        ) from error
    except APIError as error:
        if "no space left" in str(error.explanation).lower():
            raise disk_full(f"the Docker daemon at {daemon.endpoint}") from error
        gone = error.status_code in (404, 409) and "container" in str(error.explanation).lower()
        raise (SandboxLost if gone else UnfitEnvironment)(
            f"the Docker daemon at {daemon.endpoint} answered: {error.explanation or error}",
            next_step="run `manyforge doctor`",
        ) from error
