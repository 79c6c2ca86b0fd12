"""Containers that run recipes, and the layers that are committed from them."""

import contextlib
import io
import secrets
import shlex
import tarfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from docker.errors import APIError, DockerException, NotFound
from docker.types import LogConfig, Mount
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from manyforge.client_files import cache_folder, locked
from manyforge.daemon.connection import Daemon, docker_platform
from manyforge.daemon.containers import remove_container, start_container
from manyforge.daemon.labels import owner_labels, remove_orphans
from manyforge.errors import Cancelled, UnfitEnvironment
from manyforge.files import disk_full
from manyforge.host import HostAccess
from manyforge.images.archives import TarEntry, image_archive, tar_of
from manyforge.images.conda import CondaPackage, contents_of
from manyforge.images.recipes import recipe_text
from manyforge.logs import LineSplitter, Log
from manyforge.model.image import Layer

DOWNLOADS_VOLUME = "manyforge-conda-downloads"
_MAKING = "/opt/manyforge/making"
_RECIPE = f"{_MAKING}/recipe"
_CLAIM_SECONDS = 2 * 3600  # after which another host's unfinished layer is given up


class LayerBuilder:
    """Runs recipes in containers and commits them. It is thread-safe."""

    def __init__(self, daemon: Daemon, access: HostAccess) -> None:
        self._daemon = daemon
        self._access = access
        self._containers: set[str] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        with self._lock:  # waits for a container that is being created
            containers = list(self._containers)
        for container in containers:
            self._remove(container)

    def check_open(self) -> None:
        if self._closed.is_set():
            raise Cancelled

    def inspect(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(self._daemon.api.inspect_image(name))
        except NotFound:
            return None

    def import_once(self, name: str, root: Callable[[], bytes], *, arch: str) -> None:
        """Make an image from a tar file of its root."""
        with locked(cache_folder() / "locks" / name.rpartition(":")[2]):
            if not self.inspect(name):
                for event in self._daemon.api.load_image(image_archive(name, root(), arch)) or ():
                    if "error" in event:
                        raise APIError("loading failed", explanation=event["error"])

    def ask(
        self, image: str, script: str, *arguments: str, arch: str, network: str | None = "none"
    ) -> tuple[int, str]:
        command = ["bash", "-c", script, "bash", *arguments]
        return self.execute(image, command, arch=arch, network=network)

    def execute(
        self,
        image: str,
        command: list[str],
        *,
        arch: str,
        network: str | None = "none",
        gpu: bool = False,
    ) -> tuple[int, str]:
        """Run a short command; return its exit status and output."""
        name = f"manyforge-asking-{secrets.token_hex(6)}"
        container = self._create(image, command, name=name, arch=arch, network=network, gpu=gpu)
        try:
            status = self._run(container, lambda _line: None)
            return status, self._output(container)
        finally:
            self._remove(container)

    @contextmanager
    def claim(
        self, name: str, parent: str, layer: Layer, *, arch: str, network: str | None, log: Log
    ) -> Iterator[str | None]:
        """A container that will make the image `name`, or None once somebody else has made it.

        The container's name is the lock, so it holds between all clients of the daemon.
        """
        claim = "manyforge-making-" + name.rpartition(":")[2]
        command = ["bash", "-c", f". {_RECIPE}/common.sh; . {_RECIPE}/{layer.recipe}", layer.recipe]
        mounts = [
            Mount(_RECIPE, None),
            Mount(f"{_MAKING}/scratch", None),
            Mount(f"{_MAKING}/downloads", DOWNLOADS_VOLUME),
        ]
        container, told = None, False
        while container is None and not self.inspect(name):
            try:
                container = self._create(
                    parent,
                    [*command, *layer.arguments],
                    name=claim,
                    arch=arch,
                    network=network,
                    mounts=mounts,
                )
            except APIError as error:
                if "already in use" not in str(error.explanation):
                    raise
                if not told:
                    log(f"waiting for another job that is adding {layer.title}")
                told = True
                self._wait_for(claim)
        try:
            yield None if self.inspect(name) else container
        finally:
            if container:
                self._remove(container)

    def run_recipe(
        self,
        container: str,
        layer: Layer,
        packages: Mapping[str, Sequence[CondaPackage]],
        *,
        arch: str,
        log: Log,
    ) -> None:
        self._daemon.api.put_archive(container, _RECIPE, self._recipe(layer, packages, arch))
        status = self._run(container, lambda line: log(self._access.masked(line)))
        if status == 0:
            return
        output = "\n".join(self._access.masked(self._output(container)).splitlines()[-8:])
        if "No space left on device" in output:
            raise disk_full(f"the Docker daemon at {self._daemon.endpoint}")
        raise UnfitEnvironment(
            f"adding {layer.title} to the image failed with status {status}:\n{output}",
            next_step="run `manyforge doctor`, which tries the network from a container",
        )

    def put(self, container: str, entries: Sequence[TarEntry]) -> None:
        self._daemon.api.put_archive(container, "/", tar_of(entries))

    def read(self, container: str, path: str) -> str:
        chunks, _ = self._daemon.api.get_archive(container, path)
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            member = archive.extractfile(archive.getmembers()[0])
            return member.read().decode() if member else ""

    def commit(
        self, container: str, name: str, *, env: Mapping[str, str], labels: Mapping[str, str]
    ) -> None:
        repository, _, tag = name.rpartition(":")
        settings = {
            "Cmd": ["/bin/bash"],
            "Env": [f"{variable}={value}" for variable, value in env.items()],
            # Inherited, the owner's labels would make every later container look like an orphan.
            "Labels": dict.fromkeys(owner_labels(), "") | dict(labels),
        }
        self._daemon.api.commit(container, repository, tag, conf=settings)

    def _recipe(
        self, layer: Layer, packages: Mapping[str, Sequence[CondaPackage]], arch: str
    ) -> bytes:
        files = {name: recipe_text(name) for name in ("common.sh", layer.recipe, *layer.scripts)}
        files |= {name: text.encode() for name, text in layer.files.items()}
        for name, chosen in packages.items():
            urls = "".join(f"{package.url}#{package.sha256}\n" for package in chosen)
            files[f"{name}.txt"] = f"@EXPLICIT\n{urls}".encode()
            files[f"{name}.contents"] = contents_of(chosen)
        files["ca.pem"] = (self._access.ca_bundle or Path(DEFAULT_CA_BUNDLE_PATH)).read_bytes()
        env = {**self._access.env, **self._access.ca_env(f"{_RECIPE}/ca.pem"), "ARCH": arch}
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
        files["environment"] = "".join(exports).encode()
        return tar_of(TarEntry(name, content, mode=0o600) for name, content in files.items())

    def _create(
        self,
        image: str,
        command: list[str],
        *,
        name: str,
        arch: str,
        network: str | None,
        mounts: list[Mount] | None = None,
        gpu: bool = False,
    ) -> str:
        api = self._daemon.api
        host = api.create_host_config(
            mounts=mounts,
            network_mode=network,
            device_requests=self._daemon.gpu_requests() if gpu else None,
            log_config=LogConfig(type="json-file"),
        )
        with self._lock:
            self.check_open()
            try:
                container: str = api.create_container(
                    image,
                    command,
                    name=name,
                    entrypoint=[""],
                    user="0:0",
                    labels=owner_labels(),
                    host_config=host,
                    platform=docker_platform(arch) if arch != self._daemon.arch else None,
                    use_config_proxy=False,
                )["Id"]
            except (KeyboardInterrupt, SystemExit):
                self._remove_if_ours(name)
                raise
            self._containers.add(container)
        return container

    def _run(self, container: str, log: Log) -> int:
        api = self._daemon.api
        start_container(api, container)
        lines = LineSplitter(log)
        for chunk in api.logs(container, stream=True, follow=True):
            lines.feed(chunk)
        lines.finish()
        self.check_open()
        return int(api.wait(container)["StatusCode"])

    def _output(self, container: str) -> str:
        """Read the whole output. A followed log can lose its end when the container exits."""
        output: bytes = self._daemon.api.logs(container)
        return output.decode(errors="replace").rstrip()

    def _wait_for(self, claim: str) -> None:
        api = self._daemon.api
        remove_orphans(api)
        for holder in api.containers(all=True, filters={"name": claim}):
            if time.time() - holder["Created"] > _CLAIM_SECONDS and holder["State"] != "running":
                self._remove(holder["Id"])
        self._closed.wait(1)

    def _remove_if_ours(self, name: str) -> None:
        """The daemon may finish creating a container whose request was interrupted."""
        ours = [f"{label}={value}" for label, value in owner_labels().items()]
        with contextlib.suppress(DockerException, OSError):
            for found in self._daemon.api.containers(
                all=True, filters={"name": name, "label": ours}
            ):
                self._remove(found["Id"])

    def _remove(self, container: str) -> None:
        # Where the daemon cannot be reached, the next run finds the orphan.
        with contextlib.suppress(DockerException, OSError):
            remove_container(self._daemon.api, container)
        self._containers.discard(container)
