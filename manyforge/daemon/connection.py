"""A connection to the daemon, and what the daemon has."""

import json
import platform
import shutil
import ssl
import sys
import tarfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import requests
import urllib3
from docker import APIClient
from docker.constants import DEFAULT_DOCKER_API_VERSION
from docker.errors import APIError, DockerException
from docker.tls import TLSConfig
from docker.types import DeviceRequest
from docker.utils import version_lt
from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context

from manyforge.daemon.endpoint import PIPE_ERRORS, Endpoint, choose_endpoint
from manyforge.errors import SandboxLost, UnfitEnvironment
from manyforge.files import disk_full
from manyforge.model.platform import PROCESSORS, processor_named
from manyforge.model.versions import numbers

if TYPE_CHECKING:
    from manyforge.daemon.ssh import SshBridge

# Committing or removing a container with gigabytes in it is slow on some storage drivers.
REQUEST_TIMEOUT = 1800
GREETING_TIMEOUT = 30
_CDI_GPUS = "nvidia.com/gpu=all"
_OLDEST_PODMAN = (4, 9)
_PODMAN_WITH_GPUS = (5, 4)  # earlier ones ignore a request for devices
_NO_ANSWER: tuple[type[Exception], ...]
_NO_ANSWER = (DockerException, OSError, ValueError, KeyError, TypeError, *PIPE_ERRORS)
_CUT: tuple[type[Exception], ...] = (
    ConnectionError,
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    urllib3.exceptions.HTTPError,
    tarfile.ReadError,
    *PIPE_ERRORS,
)


class Daemon:
    """A daemon that has answered. It is thread-safe."""

    def __init__(
        self, endpoint: Endpoint, *, url: str, version: Mapping[str, Any], info: Mapping[str, Any]
    ) -> None:
        self.endpoint = endpoint
        self._url = url
        self.version = version
        self.info = info
        self.arch: str = image_arch(info)
        self.cores: int = info["NCPU"]
        self.memory: int = info["MemTotal"]
        self._clients = threading.local()

    @property
    def api(self) -> APIClient:
        """This thread's client."""
        if not hasattr(self._clients, "api"):
            self._clients.api = _client(
                self._url, self.endpoint.tls, self.version["ApiVersion"], REQUEST_TIMEOUT
            )
        client: APIClient = self._clients.api
        return client

    @property
    def podman(self) -> str | None:
        """Podman's version, if the daemon is Podman."""
        parts = self.version.get("Components") or ()
        return next(
            (str(part["Version"]) for part in parts if "Podman" in part.get("Name", "")), None
        )

    @property
    def shares_kernel(self) -> bool:
        """False for remote daemons and for those in a virtual machine, such as Docker Desktop."""
        same_kernel = self.info.get("KernelVersion") == platform.release()
        return self.endpoint.is_local and sys.platform == "linux" and same_kernel

    def offers_gpu(self) -> bool:
        """Whether the daemon may have a GPU. Docker Desktop lists the runtime without one too."""
        if self.podman and numbers(self.podman)[:2] < _PODMAN_WITH_GPUS:
            return False
        offered = "nvidia" in (self.info.get("Runtimes") or {}) or self._lists_cdi_gpus()
        if not self.shares_kernel:
            return offered
        # A runtime may be registered with no card behind it, and the hook works unregistered.
        card = any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg"))
        hook = shutil.which("nvidia-container-runtime-hook")
        return card and bool(offered or hook or self.podman)  # Podman lists no devices

    def variant_of(self, name: str, arch: str) -> dict[str, Any] | None:
        """An image's details for one processor, where the daemon can hold several under a name.

        With the containerd store a plain inspection describes the daemon's own processor.
        """
        api = self.api
        if version_lt(api.api_version, "1.49"):
            return None
        wanted = json.dumps({"os": "linux", "architecture": PROCESSORS.get(arch, arch)})
        url = f"{api.base_url}/v{api.api_version}/images/{quote(name, safe='/:@')}/json"
        answer = api.get(url, params={"platform": wanted}, timeout=api.timeout)
        return dict(answer.json()) if answer.ok else None

    def gpu_requests(self) -> list[DeviceRequest]:
        if self.podman or self._lists_cdi_gpus():
            return [DeviceRequest(driver="cdi", device_ids=[_CDI_GPUS])]
        return [DeviceRequest(count=-1, capabilities=[["gpu"]])]

    def _lists_cdi_gpus(self) -> bool:
        return any(
            device.get("ID") == _CDI_GPUS for device in self.info.get("DiscoveredDevices") or ()
        )


def docker_platform(arch: str) -> str:
    """`aarch64` -> `linux/arm64`."""
    return f"linux/{PROCESSORS.get(arch, arch)}"


def image_arch(details: Mapping[str, Any]) -> str:
    """The processor of an inspected image or of the daemon, as platform tags name it."""
    return processor_named(details["Architecture"]) or str(details["Architecture"])


def connect() -> Daemon:
    endpoint = choose_endpoint()
    bridge = None
    try:
        bridge = _bridge_to(endpoint) if endpoint.address.startswith("ssh:") else None
        url = bridge.url if bridge else endpoint.address
        with _client(url, endpoint.tls, DEFAULT_DOCKER_API_VERSION, GREETING_TIMEOUT) as api:
            version = api.version(api_version=False)
        with _client(url, endpoint.tls, version["ApiVersion"], GREETING_TIMEOUT) as api:
            daemon = Daemon(endpoint, url=url, version=version, info=api.info())
    except _NO_ANSWER as error:
        raise _unreachable(endpoint, error, bridge.last_error() if bridge else "") from error
    if daemon.info.get("OSType", "linux") != "linux":
        raise UnfitEnvironment(
            f"the Docker daemon at {endpoint} runs {daemon.info['OSType']} containers",
            next_step="switch it to Linux containers",
        )
    if daemon.podman and numbers(daemon.podman)[:2] < _OLDEST_PODMAN:
        raise UnfitEnvironment(
            f"the daemon at {endpoint} is Podman {daemon.podman}, "
            "which drops the variables and labels of the images that manyforge commits",
            next_step="use Podman {}.{} or later, or Docker".format(*_OLDEST_PODMAN),
        )
    return daemon


def _bridge_to(endpoint: Endpoint) -> "SshBridge":
    if sys.platform == "win32":  # its Python has no Unix sockets, and a port would be everybody's
        raise UnfitEnvironment(
            f"the daemon at {endpoint} is behind ssh, which manyforge cannot use on Windows",
            next_step="run manyforge in WSL, or reach the daemon over tcp:// with TLS",
        )
    from manyforge.daemon.ssh import SshBridge

    return SshBridge(endpoint.address)


def _unreachable(endpoint: Endpoint, error: BaseException, from_ssh: str) -> UnfitEnvironment:
    root = _root_cause(error)
    if endpoint.address.startswith("ssh:"):
        remedy = "see that `ssh HOST docker info` works, and asks no question"
    elif isinstance(root, ssl.SSLError):
        remedy = "the daemon's certificate or yours was not accepted: check DOCKER_CERT_PATH, or "
        remedy += "the context's files, with `docker info`"
    elif isinstance(root, PermissionError):
        remedy = "join the group `docker` and log in again, or use a rootless daemon"
    elif isinstance(error, requests.ReadTimeout):
        remedy = "it takes connections but seems to hang: restart it if `docker info` hangs too"
    else:
        remedy = "start the daemon, or point DOCKER_HOST or `docker context use` at one that runs"
    detail = from_ssh or getattr(root, "strerror", None) or str(root)
    return UnfitEnvironment(f"no Docker daemon answers at {endpoint}: {detail}", next_step=remedy)


def _root_cause(error: BaseException) -> BaseException:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return error


class _AsStrictAsDocker(HTTPAdapter):
    """From 3.13 on Python refuses a CA without `keyUsage`, which Docker's own guide long made."""

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        context = create_urllib3_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        super().init_poolmanager(*arguments, **options, ssl_context=context)


def _client(url: str, tls: TLSConfig | None, version: str, timeout: int) -> APIClient:
    """Make a client. `version="auto"` would send a request before `trust_env` is cleared."""
    api = APIClient(base_url=url, version=version, timeout=timeout, tls=tls or False)
    if tls or url.startswith(("unix:", "npipe:")):
        # requests would send a socket's traffic to a proxy, and prefer the host's CA bundle.
        api.trust_env = False
    if tls and tls.verify and tls.ca_cert:
        api.mount("https://", _AsStrictAsDocker())
    return api


@contextmanager
def time_limit(api: APIClient, seconds: int) -> Iterator[None]:
    """For requests that a healthy daemon answers long before `REQUEST_TIMEOUT`."""
    usual, api.timeout = api.timeout, seconds
    try:
        yield
    finally:
        api.timeout = usual


@contextmanager
def daemon_errors(daemon: Daemon) -> Iterator[None]:
    """Turn what the daemon, or the way to it, does wrong into errors that the user can act on."""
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
