"""Whether this machine and its daemon can build, and what to do where they cannot."""

import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rich.filesize import decimal

from manyforge.client_files import cache_folder
from manyforge.daemon.connection import Daemon, connect, daemon_errors
from manyforge.errors import ForgeError
from manyforge.host import host_access
from manyforge.images import network as networks
from manyforge.images.conda import CHANNEL, CondaChannel
from manyforge.images.emulation import can_cross, cannot_emulate, emulates
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.layer_plan import LAYERS
from manyforge.images.maker import import_rootfs
from manyforge.model.image import Layer, PackageRequest
from manyforge.model.platform import Platform

Status = Literal["ok", "note", "warning", "error", "not run"]

_GB = 10**9
_FREE_SPACE = "free some: `manyforge image prune` and `manyforge cache prune` help"
_CHECKS = ("disk", "memory", "network", "gpu", "emulation")


@dataclass(frozen=True)
class Diagnosis:
    check: str
    status: Status
    message: str
    remedy: str = ""


def examine(network: str | None = None) -> Iterator[Diagnosis]:
    try:
        daemon = connect()
    except ForgeError as error:
        yield Diagnosis("daemon", "error", error.cause, error.next_step)
        yield from (Diagnosis(check, "not run", "it needs the daemon") for check in _CHECKS)
        return
    name = "Podman" if daemon.podman else "Docker"
    facts = f"{name} {daemon.version.get('Version')}, {daemon.arch}, {daemon.cores} cores"
    yield Diagnosis("daemon", "ok", f"{facts}, at {daemon.endpoint}")
    with closing(LayerBuilder(daemon, host_access())) as builder:
        checks = _Checks(daemon, builder, network)
        for check in _CHECKS:
            yield _guarded(daemon, check, getattr(checks, check))


def judge_disk(free: int, place: str) -> Diagnosis:
    message = f"{decimal(free)} free for {place}"
    if free >= 20 * _GB:
        return Diagnosis("disk", "ok", message)
    status: Status = "error" if free < 4 * _GB else "warning"
    return Diagnosis(
        "disk", status, f"{message}; CUDA images and torch take 10 to 20 GB", _FREE_SPACE
    )


def judge_memory(memory: int) -> Diagnosis:
    if memory >= 7 * _GB:
        return Diagnosis("memory", "ok", decimal(memory))
    return Diagnosis(
        "memory",
        "warning",
        f"{decimal(memory)}; one nvcc can take 3 to 5 GB",
        "give the daemon's machine 8 GB or more, or run with --jobs 1",
    )


def _guarded(daemon: Daemon, check: str, run: Callable[[], Diagnosis]) -> Diagnosis:
    try:
        with daemon_errors(daemon):
            return run()
    except ForgeError as error:
        return Diagnosis(check, "error", error.cause, error.next_step)


class _Checks:
    def __init__(self, daemon: Daemon, builder: LayerBuilder, network: str | None) -> None:
        self._daemon = daemon
        self._arch = daemon.arch
        self._builder = builder
        self._network = network
        self._access = host_access()
        self._channel = CondaChannel(self._access, Platform(daemon.arch))

    def disk(self) -> Diagnosis:
        here = next(path for path in (cache_folder(), *cache_folder().parents) if path.exists())
        places = [(shutil.disk_usage(here).free, str(cache_folder()))]
        root = self._daemon.info.get("DockerRootDir", "")
        if self._daemon.shares_kernel and root and Path(root).exists():
            free = shutil.disk_usage(root).free
        else:
            script = "/opt/manyforge/seed/bin/df --block-size=1 --output=avail /"
            free = int(self._builder.ask(self._image(), script, arch=self._arch)[1].split()[-1])
        return judge_disk(
            *min([(free, f"the daemon's {root}"), *places], key=lambda place: place[0])
        )

    def memory(self) -> Diagnosis:
        return judge_memory(self._daemon.memory)

    def network(self) -> Diagnosis:
        networks.check_exists(self._daemon, self._network)
        small = PackageRequest(name="small", specs=("ca-certificates",), only=("ca-certificates",))
        packages = {small.name: self._channel.choose(small)}
        image, addresses = self._image(), networks.index_addresses(self._access)
        reaches = networks.container_probe(self._builder, image, self._arch)
        choices = [self._network] if self._network else [None, networks.HOST_NETWORK]
        working = next(([choice] for choice in choices if reaches(addresses, choice)), None)
        if working is None:
            places = " or ".join(f"{host}:{port}" for host, port in addresses)
            return Diagnosis(
                "network",
                "error",
                f"a container cannot connect to {places}",
                "check the daemon's DNS and firewall, HTTPS_PROXY, and --network",
            )
        layer = Layer(title="a small package", recipe="try-download.sh")
        name = f"{LAYERS}:{secrets.token_hex(8)}"
        with self._builder.claim(
            name, image, layer, arch=self._arch, network=working[0], log=_ignore
        ) as container:
            try:
                self._builder.run_recipe(
                    str(container), layer, packages, arch=self._arch, log=_ignore
                )
            except ForgeError as error:
                remedy = "point SSL_CERT_FILE at a bundle that holds your proxy's CA"
                return Diagnosis("network", "error", error.cause, remedy)
        message = f"a container downloads from {CHANNEL}"
        if working[0] != choices[0]:
            return Diagnosis(
                "network",
                "note",
                f"{message} only on the host's network, which runs will use",
                "to keep containers apart from the host, mend the daemon's DNS or firewall",
            )
        return Diagnosis("network", "ok", message)

    def gpu(self) -> Diagnosis:
        if not self._daemon.offers_gpu():
            return Diagnosis(
                "gpu",
                "note",
                "the daemon has none: wheels are built and loaded, not run on a GPU",
                "on a machine with one, install NVIDIA's driver and Container Toolkit",
            )
        remedy = "see that `docker run --gpus all IMAGE nvidia-smi` works, or run with --gpu off"
        try:
            with daemon_errors(self._daemon):
                status, output = self._builder.execute(
                    self._image(), ["nvidia-smi", "-L"], arch=self._arch, gpu=True
                )
        except ForgeError as error:
            status, output = 1, error.cause
        if status:
            return Diagnosis("gpu", "warning", f"a container sees no GPU: {output}", remedy)
        return Diagnosis("gpu", "ok", "; ".join(output.splitlines()))

    def emulation(self) -> Diagnosis:
        other = "aarch64" if self._arch == "x86_64" else "x86_64"
        if emulates(self._builder, other):
            return Diagnosis("emulation", "ok", f"{other} programs run, emulated and so slowly")
        if can_cross(self._daemon, other):
            return Diagnosis("emulation", "ok", f"there is none, so {other} wheels are cross-built")
        error = cannot_emulate(self._daemon, other)
        return Diagnosis("emulation", "note", error.cause, f"for {other} wheels, {error.next_step}")

    def _image(self) -> str:
        return import_rootfs(self._builder, self._channel, _ignore)


def _ignore(_line: str) -> None:
    pass
