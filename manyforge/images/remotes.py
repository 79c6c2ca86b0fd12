"""Finished images outside the daemon: in a registry, or in the shared cache."""

import contextlib
import re
from collections.abc import Callable, Iterator

from docker.errors import NotFound

from manyforge.daemon.connection import Daemon, daemon_errors
from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.images import registry
from manyforge.images.image_cache import ImageCache
from manyforge.logs import Log

_PREFIX = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?(/[a-z0-9]+([._-]+[a-z0-9]+)*)*")


class Remotes:
    def __init__(
        self,
        daemon: Daemon,
        *,
        cache_url: str | None,
        prefix: str | None,
        notify: Log,
        check_open: Callable[[], None] = lambda: None,
    ) -> None:
        if prefix and not _PREFIX.fullmatch(prefix.rstrip("/")):
            raise UsageError(
                f"{prefix!r} is not a place in a registry",
                next_step="write --image-registry as HOST[:PORT][/PATH], the path in lower case",
            )
        self._daemon = daemon
        self._cache = ImageCache(daemon, cache_url, check_open) if cache_url else None
        self._registries = registry.Registries(daemon, check_open)
        self._prefix = prefix.rstrip("/") if prefix else None
        self._notify = notify

    def load(self, name: str, *, arch: str, log: Log) -> bool:
        """Return False if the image must be made. A failing remote never fails the build."""
        if self._prefix:
            try:
                self._registries.pull(f"{self._prefix}/{name}", arch=arch, log=log)
                self._rename(f"{self._prefix}/{name}", name)
                return True
            except registry.Absent:
                log(f"{self._prefix} has no {name}")
            except registry.RegistryError as error:
                self._notify(f"{error.cause}; going on without the registry")
        try:
            with self._cache_errors():
                if self._cache and self._cache.has(name):
                    log(f"loading {name} from the cache")
                    return self._cache.load(name)
        except UnfitEnvironment as error:
            self._notify(f"{error.cause}; making the image instead")
        return False

    def save(self, name: str, *, log: Log, to_folder: bool = True) -> None:
        """Save an image where it is missing. Keeping the saved one keeps later builds the same."""
        remote = f"{self._prefix}/{name}"
        if self._prefix and not self._registries.have(remote):
            self._tag(name, remote)
            try:
                self._registries.push(remote, log=log)
            finally:
                self._untag(remote)
        with self._cache_errors():
            if self._cache and (to_folder or self._cache.is_bucket) and not self._cache.has(name):
                log(f"saving {name} to the cache")
                self._cache.save(name)

    @contextlib.contextmanager
    def _cache_errors(self) -> Iterator[None]:
        try:
            with daemon_errors(self._daemon):  # the daemon's faults are OSErrors too
                yield
        except OSError as error:
            raise UnfitEnvironment(
                f"cannot use the cache for images: {error}",
                next_step="check --cache-url, its permissions and its free space",
            ) from error

    def _rename(self, old: str, new: str) -> None:
        with contextlib.suppress(NotFound):  # another run has renamed it
            self._tag(old, new)
        self._untag(old)

    def _tag(self, old: str, new: str) -> None:
        repository, _, tag = new.rpartition(":")
        self._daemon.api.tag(old, repository, tag)

    def _untag(self, name: str) -> None:
        with contextlib.suppress(NotFound):
            self._daemon.api.remove_image(name)
