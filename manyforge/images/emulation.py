"""Whether the daemon runs another processor's programs."""

import struct

from docker.errors import APIError

from manyforge.daemon.connection import Daemon
from manyforge.errors import UnfitEnvironment
from manyforge.images.archives import TarEntry, tar_of
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.layer_plan import LAYERS

# ELF's number for the processor, and its code for exit(0).
_PROGRAMS = {
    "x86_64": (62, bytes.fromhex("31ffb83c0000000f05")),
    "aarch64": (183, struct.pack("<3I", 0xD2800000, 0xD2800BA8, 0xD4000001)),
}
_ADDRESS = 0x400000
_HEADERS = 64 + 56


def smallest_program(arch: str) -> bytes:
    """Return an ELF program that only exits, so that the test needs no download."""
    machine, code = _PROGRAMS[arch]
    size = _HEADERS + len(code)
    identity = b"\x7fELF\x02\x01\x01".ljust(16, b"\0")
    fields = (2, machine, 1, _ADDRESS + _HEADERS, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 1, 5, 0, _ADDRESS, _ADDRESS, size, size, 0x10000)
    return identity + struct.pack("<HHIQQQIHHHHHH", *fields) + segment + code


def emulates(builder: LayerBuilder, arch: str) -> bool:
    name = f"{LAYERS}:exit-{arch}"
    builder.import_once(name, lambda: tar_of([TarEntry("exit", smallest_program(arch))]), arch=arch)
    try:
        return builder.execute(name, ["/exit"], arch=arch)[0] == 0
    except APIError as error:
        if "exec format error" in str(error).lower():
            return False
        raise


def can_cross(daemon: Daemon, arch: str) -> bool:
    return (daemon.arch, arch) == ("x86_64", "aarch64")


def cannot_emulate(daemon: Daemon, arch: str, cross_refusal: str | None = None) -> UnfitEnvironment:
    return UnfitEnvironment(
        f"the Docker daemon runs on {daemon.arch} and cannot emulate {arch}"
        + (f", and {cross_refusal}" if cross_refusal else ""),
        next_step="install the package qemu-user-static on the daemon's machine, "
        f"or point DOCKER_HOST at a daemon that runs on {arch}",
    )
