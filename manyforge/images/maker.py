"""An image for a spec: found, loaded or made, layer by layer."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from docker.errors import APIError

from manyforge.accelerators.cuda.cross import cross_refusal
from manyforge.daemon.connection import Daemon, daemon_errors, image_arch
from manyforge.errors import ForgeError
from manyforge.host import host_access
from manyforge.images import base_rootfs
from manyforge.images import network as networks
from manyforge.images.archives import TarEntry
from manyforge.images.base import Bases
from manyforge.images.conda import CondaChannel, CondaPackage
from manyforge.images.description import DESCRIPTION_LABEL, description_of
from manyforge.images.driver_probe import OPEN_DRIVER, driver_problem
from manyforge.images.emulation import can_cross, cannot_emulate, emulates
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.layer_plan import LayerPlan, Step, plan_layers, rootfs_name
from manyforge.images.prune import note_use
from manyforge.images.remotes import Remotes
from manyforge.logs import Log
from manyforge.model.image import DESCRIPTION_FILE, ArmRequest, Image, ImageSpec, PackageRequest
from manyforge.model.platform import Platform


class ImageMaker:
    """Safe to use from several threads, and beside other runs on the same daemon.

    An image that the daemon lacks is looked for in `registry` and at `cache_url`, where `save`
    puts it.
    """

    def __init__(
        self,
        daemon: Daemon,
        *,
        network: str | None = None,
        notify: Log | None = None,
        cache_url: str | None = None,
        cache_read_only: bool = False,
        registry: str | None = None,
    ) -> None:
        self._daemon = daemon
        self._notify = notify or (lambda _message: None)
        self._access = host_access()
        self._builder = LayerBuilder(daemon, self._access)
        self._bases = Bases(daemon, self._builder)
        self._remotes = Remotes(
            daemon,
            cache_url=cache_url,
            prefix=registry,
            notify=self._notify,
            check_open=self._builder.check_open,
        )
        self._read_only = cache_read_only
        self._offered: set[str] = set()
        self._saving_lock = threading.Lock()
        self._network = network
        self._network_chosen = network is not None
        self._network_lock = threading.Lock()
        self._image_locks: dict[str, threading.Lock] = {}
        self._runnable = {daemon.arch: True}
        with self._explained():
            networks.check_exists(daemon, network)

    def image(self, spec: ImageSpec, log: Log) -> Image:
        with self._explained():
            spec = self._for_this_daemon(spec)
            base = self._bases.resolve(spec.base, spec.arch, log) if spec.base else None
            plan = plan_layers(spec, base)
            name = plan.name
            with self._image_locks.setdefault(name, threading.Lock()):
                present = self._builder.inspect(name)
                if not (present or self._remotes.load(name, arch=plan.platform.arch, log=log)):
                    self._make(plan, log)
            note_use(name)
            return description_of(name, self._daemon.api.inspect_image(name))

    def save(self, name: str, log: Log, *, to_folder: bool = True) -> None:
        """Put the image in the registry and the cache, unless they are read-only or have it.

        Only the first call for an image tries, and later ones do not wait for it.
        """
        with self._saving_lock:
            if self._read_only or name in self._offered:
                return
            self._offered.add(name)
        with self._explained():
            self._remotes.save(name, log=log, to_folder=to_folder)

    def gpu_problem(self) -> str | None:
        """Return why no container can use the GPU that the daemon offers, or None."""
        channel = CondaChannel(self._access, Platform(self._daemon.arch))
        with self._explained():
            image = import_rootfs(self._builder, channel, lambda _line: None)
            try:
                command = ["bash", "-c", OPEN_DRIVER, "probe", "/dev"]
                _, said = self._builder.execute(image, command, arch=self._daemon.arch, gpu=True)
            except APIError as error:
                return str(error.explanation)
        return driver_problem(said)

    def network(self, image: Image) -> str | None:
        if self._network_chosen:
            return self._network
        with self._explained():
            details = self._daemon.api.inspect_image(image.id)
            return self._network_for(image.id, image_arch(details))

    def close(self) -> None:
        """Stop making images, also in other threads, and remove their containers."""
        self._builder.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with daemon_errors(self._daemon):
                yield
        except ForgeError:
            self._builder.check_open()  # closing pulls containers from under other threads
            raise

    def _for_this_daemon(self, spec: ImageSpec) -> ImageSpec:
        may_cross = spec.cross is not False and can_cross(self._daemon, spec.arch)
        if not (may_cross and spec.cross) and self._runs(spec.arch):
            return replace(spec, cross=False)
        refusal = cross_refusal(spec) if may_cross else None
        if refusal or not may_cross:
            raise cannot_emulate(self._daemon, spec.arch, refusal)
        return replace(spec, cross=True)

    def _runs(self, arch: str) -> bool:
        if arch not in self._runnable:
            self._runnable[arch] = emulates(self._builder, arch)
        return self._runnable[arch]

    def _make(self, plan: LayerPlan, log: Log) -> None:
        steps = plan.steps
        done = [index for index, step in enumerate(steps) if self._builder.inspect(step.name)]
        todo = steps[done[-1] + 1 :] if done else steps
        channel = CondaChannel(self._access, plan.platform)

        def choose(request: PackageRequest) -> tuple[CondaPackage, ...]:
            if isinstance(request, ArmRequest):
                arm = replace(plan.platform, arch=request.arch)
                return CondaChannel(self._access, arm).choose(request)
            return channel.choose(request)

        chosen = [
            {request.name: choose(request) for request in step.layer.requests} for step in todo
        ]
        installer: list[TarEntry] = []
        if not done and plan.root == rootfs_name(plan.platform):
            import_rootfs(self._builder, channel, log)
        elif not done:
            installer = base_rootfs.micromamba_entries(channel)
        for step, packages in zip(todo, chosen, strict=True):
            self._add(step, packages, installer if step is todo[0] else [], plan.platform.arch, log)

    def _add(
        self,
        step: Step,
        packages: Mapping[str, Sequence[CondaPackage]],
        files: Sequence[TarEntry],
        arch: str,
        log: Log,
    ) -> None:
        builder, layer = self._builder, step.layer
        network = self._network_for(step.parent, arch)
        with builder.claim(
            step.name, step.parent, layer, arch=arch, network=network, log=log
        ) as container:
            if container is None:
                return
            log(f"adding {layer.title}")
            if files:
                builder.put(container, files)
            builder.run_recipe(container, layer, packages, arch=arch, log=log)
            # A layer on a finished image must not pass for that image.
            text = (
                json.dumps(json.loads(builder.read(container, DESCRIPTION_FILE)))
                if step.env
                else ""
            )
            builder.commit(
                container, step.name, env=step.env or {}, labels={DESCRIPTION_LABEL: text}
            )

    def _network_for(self, image: str, arch: str) -> str | None:
        with self._network_lock:
            if not self._network_chosen:
                self._network = networks.choose_network(
                    str(self._daemon.info.get("ID")),
                    networks.index_addresses(self._access),
                    networks.container_probe(self._builder, image, arch),
                )
                self._network_chosen = True
                if self._network:
                    self._notify(
                        "containers use the host's network, since the package index answers only "
                        "there; --network fixes the choice"
                    )
            return self._network


def import_rootfs(builder: LayerBuilder, channel: CondaChannel, log: Log) -> str:
    def archive() -> bytes:
        log("fetching glibc, a shell and micromamba")
        return base_rootfs.default_archive(channel)

    name = rootfs_name(channel.platform)
    builder.import_once(name, archive, arch=channel.platform.arch)
    return name
