"""Which daemon to talk to, chosen as the docker command chooses it."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from docker.context.config import get_context_id
from docker.errors import DockerException
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env

from manyforge.errors import UnfitEnvironment

# What a named pipe raises is no OSError.
PIPE_ERRORS: tuple[type[Exception], ...]
if sys.platform == "win32":
    import pywintypes

    DEFAULT_ADDRESS, PIPE_ERRORS = "npipe:////./pipe/docker_engine", (pywintypes.error,)
else:
    DEFAULT_ADDRESS, PIPE_ERRORS = "unix:///var/run/docker.sock", ()


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    address: str
    reason: str
    tls: TLSConfig | None = None

    def __str__(self) -> str:
        return f"{self.address} ({self.reason})"

    @property
    def is_local(self) -> bool:
        return self.address.startswith(("unix:", "npipe:"))


def config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def choose_endpoint() -> Endpoint:
    """Take DOCKER_HOST, else DOCKER_CONTEXT, the current context or the usual socket."""
    try:
        if address := os.environ.get("DOCKER_HOST"):
            tls = kwargs_from_env().get("tls") if address.startswith(("tcp:", "https:")) else None
            return Endpoint(address=address, reason="from DOCKER_HOST", tls=tls)
        name, source = os.environ.get("DOCKER_CONTEXT"), "named by DOCKER_CONTEXT"
        if not name:
            name, source = _current_context(), f"current in {config_folder() / 'config.json'}"
        if name and name != "default":
            return _context_endpoint(name, f"Docker context {name!r}, {source}")
    except DockerException as error:
        raise UnfitEnvironment(
            f"the TLS files for the Docker daemon cannot be used: {error}",
            next_step="check DOCKER_CERT_PATH, or the context's files, with `docker info`",
        ) from error
    return Endpoint(address=DEFAULT_ADDRESS, reason="the default: no DOCKER_HOST, no context")


def _current_context() -> str | None:
    try:
        return str(json.loads((config_folder() / "config.json").read_bytes())["currentContext"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _context_endpoint(name: str, reason: str) -> Endpoint:
    # docker-py falls back to the default socket when a context is missing or damaged.
    contexts = config_folder() / "contexts"
    meta = contexts / "meta" / get_context_id(name) / "meta.json"
    try:
        docker = json.loads(meta.read_bytes())["Endpoints"]["docker"]
        address = str(docker["Host"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UnfitEnvironment(
            f"the {reason}, does not exist or names no daemon ({meta})",
            next_step="choose one from `docker context ls`, or set DOCKER_HOST",
        ) from error
    files = contexts / "tls" / get_context_id(name) / "docker"
    ca, cert, key = (files / f"{part}.pem" for part in ("ca", "cert", "key"))
    if not (ca.exists() or cert.exists()):
        return Endpoint(address=address, reason=reason)
    verify = not docker.get("SkipTLSVerify")
    tls = TLSConfig(
        client_cert=(str(cert), str(key)) if cert.exists() else None,
        ca_cert=str(ca) if verify and ca.exists() else None,
        verify=verify,
    )
    return Endpoint(address=address, reason=reason, tls=tls)
