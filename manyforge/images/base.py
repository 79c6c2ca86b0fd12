"""A base image that the user chose."""

import contextlib
import threading
from dataclasses import dataclass
from typing import Any

from docker.errors import APIError
from docker.utils import parse_repository_tag

from manyforge.client_files import cache_folder
from manyforge.daemon.connection import Daemon, image_arch
from manyforge.errors import UsageError
from manyforge.files import digest_of, write_whole
from manyforge.images import registry
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.recipes import recipe_text
from manyforge.logs import Log


@dataclass(frozen=True, kw_only=True)
class Base:
    id: str
    pinned: str  # NAME@sha256:..., by the registry's digest or, without one, the daemon's id
    env: dict[str, str]
    inspection: str


class Bases:
    """Resolves each name once, so that a tag that moves during a run changes nothing."""

    def __init__(self, daemon: Daemon, builder: LayerBuilder) -> None:
        self._daemon = daemon
        self._builder = builder
        self._registries = registry.Registries(daemon, builder.check_open)
        self._known: dict[tuple[str, str], Base] = {}
        self._lock = threading.Lock()

    def resolve(self, name: str, arch: str, log: Log) -> Base:
        with self._lock:
            if (name, arch) not in self._known:
                details = self._present(name, arch, log)
                self._known[name, arch] = Base(
                    id=details["Id"],
                    pinned=_pinned(name, details),
                    env=dict(
                        text.partition("=")[::2] for text in details["Config"].get("Env") or ()
                    ),
                    inspection=self._inspect(name, details["Id"], arch),
                )
            return self._known[name, arch]

    def _present(self, name: str, arch: str, log: Log) -> dict[str, Any]:
        try:
            details = self._details(name, arch)
        except APIError as error:
            raise UsageError(
                f"{name!r} is not an image's name: {error.explanation}",
                next_step="set `image` to NAME, NAME:TAG or NAME@sha256:DIGEST",
            ) from error
        # One that was never in a registry cannot be had for another processor either.
        if details is None or (image_arch(details) != arch and details.get("RepoDigests")):
            try:
                self._registries.pull(name, arch=arch, log=log)
            except registry.Absent as error:
                raise UsageError(error.cause, next_step=error.next_step) from error
            details = self._details(name, arch) or self._daemon.api.inspect_image(name)
        if image_arch(details) != arch:
            raise UsageError(
                f"the image {name!r} is for {image_arch(details)}, not {arch}",
                next_step="set `image` to one for that processor; `{arch}` works in its name",
            )
        return details

    def _details(self, name: str, arch: str) -> dict[str, Any] | None:
        """Inspect a base. Containers use the id of the whole image, which its platforms share."""
        whole = self._builder.inspect(name)
        variant = self._daemon.variant_of(name, arch) if whole else None
        return {**variant, "Id": whole["Id"]} if whole and variant else whole

    def _inspect(self, name: str, identity: str, arch: str) -> str:
        script = recipe_text("inspect-base.sh").decode()
        kept = cache_folder() / "bases" / digest_of(identity, arch, script)
        with contextlib.suppress(OSError, UnicodeError):
            return kept.read_text()
        try:
            status, inspection = self._builder.ask(identity, script, arch=arch)
        except APIError as error:
            if "executable file" not in str(error.explanation):
                raise
            status, inspection = 1, "it has no bash"
        if status:
            raise UsageError(
                f"the image {name!r} cannot be a base: {inspection or f'bash ended with {status}'}",
                next_step="set `image` to one with bash, coreutils and an old enough glibc",
            )
        write_whole(kept, inspection.encode())
        return inspection


def _pinned(name: str, details: dict[str, Any]) -> str:
    if "@" in name:
        return name
    repository, _ = parse_repository_tag(name)
    digests = (text.partition("@") for text in details.get("RepoDigests") or ())
    digest = next((digest for at, _, digest in digests if repository.endswith(at)), details["Id"])
    return f"{name}@{digest}"
