"""The default base: the baseline's glibc, a shell and micromamba, as a tar file made on the host.

Archives are read, never unpacked, so the host's file system may ignore case.
"""

import asyncio
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from rattler.package_streaming import PackageArchive

from manyforge.images.archives import TarEntry, tar_of
from manyforge.images.conda import CondaChannel, contents_of
from manyforge.model.image import PackageRequest

REVISION = 1  # part of every default image's name: raise it when this base changes
MICROMAMBA = "opt/manyforge/bin/micromamba"
_MICROMAMBA_REQUEST = PackageRequest(name="micromamba", specs=("micromamba>=2.3,<3",))
_SHELL_REQUEST = PackageRequest(
    name="shell", specs=("bash", "coreutils"), only=("bash", "coreutils", "ncurses", "readline")
)

_SHELL_FOLDER = "opt/manyforge/seed"
_GLIBC_FILES = re.compile(
    r"(?:usr/)?(?P<library>lib64/(?:[^/]+\.so\.\d+|[^/]+-[\d.]+\.so|gconv/.+))"
    r"|usr/lib(?:64)?/(?P<locale>locale/C\.utf8/.+)"
    r"|(?:usr/)?(?P<program>sbin/ldconfig|bin/(?:getconf|getent|iconv|ldd|locale))"
)
_FOLDERS = ("home", "root", "opt", "run", "usr/local/bin", "usr/local/lib", "var")
_LINKS = {
    "bin": "usr/bin",
    "lib": "usr/lib",
    "lib64": "usr/lib64",
    "sbin": "usr/sbin",
    "usr/bin/bash": f"/{_SHELL_FOLDER}/bin/bash",
}
_TEXTS = {
    "etc/group": "root:x:0:\nnobody:x:65534:\n",
    "etc/ld.so.conf": "include ld.so.conf.d/*.conf\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/passwd": "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
}


def default_archive(channel: CondaChannel) -> bytes:
    return root_archive(
        [*glibc_entries(channel), *shell_entries(channel), *micromamba_entries(channel)]
    )


def glibc_entries(channel: CondaChannel) -> list[TarEntry]:
    sysroot, glibc = f"sysroot_{channel.platform.conda_subdir}", channel.platform.glibc
    request = PackageRequest(name="glibc", specs=(f"{sysroot}={glibc}",), only=(sysroot,))
    entries = _entries(channel, request, _place_glibc)
    if channel.platform.arch == "aarch64":  # its programs name their loader in /lib
        entries.append(TarEntry("usr/lib/ld-linux-aarch64.so.1", link=f"../lib64/ld-{glibc}.so"))
    release = f'NAME="manyforge"\nID=manyforge\nVERSION_ID="{glibc}"\n'
    return [*entries, TarEntry("etc/os-release", release.encode(), mode=0o644)]


def shell_entries(channel: CondaChannel) -> list[TarEntry]:
    return _entries(channel, _SHELL_REQUEST, _place_shell)


def micromamba_entries(channel: CondaChannel) -> list[TarEntry]:
    return _entries(channel, _MICROMAMBA_REQUEST, {"bin/micromamba": MICROMAMBA}.get)


def root_archive(entries: Iterable[TarEntry]) -> bytes:
    entries = [
        *(TarEntry(path, link=link) for path, link in _LINKS.items()),
        *(TarEntry(path, text.encode(), mode=0o644) for path, text in _TEXTS.items()),
        *entries,
    ]
    return tar_of(entries, dict.fromkeys(_FOLDERS, 0o755) | {"tmp": 0o1777, "var/tmp": 0o1777})


def _place_glibc(name: str) -> str | None:
    found = _GLIBC_FILES.fullmatch(name.partition("/sysroot/")[2])
    if not found:
        return None
    if found["locale"]:
        return f"usr/lib/{found['locale']}"
    return f"usr/{found['library'] or found['program']}"


def _place_shell(name: str) -> str | None:
    wanted = re.fullmatch(r"bin/[^/]+|lib/[^/]+\.so[.\d]*", name)
    return f"{_SHELL_FOLDER}/{name}" if wanted else None


def _entries(
    channel: CondaChannel, request: PackageRequest, place: Callable[[str], str | None]
) -> list[TarEntry]:
    packages = channel.choose(request)
    entries = [
        entry
        for package in packages
        for entry in asyncio.run(_read(channel.download(package), place))
    ]
    listing = TarEntry(
        f"opt/manyforge/contents/{request.name}.txt", contents_of(packages), mode=0o644
    )
    return [*entries, listing]


async def _read(path: Path, place: Callable[[str], str | None]) -> list[TarEntry]:
    entries = []
    async for member in (await PackageArchive.from_path(path)).stream("pkg"):
        target = place(member.name)
        if target and member.is_file:
            entries.append(TarEntry(target, await member.read()))
        elif target and member.is_symlink:
            entries.append(TarEntry(target, link=member.link_target))
        elif target and member.is_hardlink:
            entries.append(TarEntry(target, link=f"/{place(member.link_target or '')}"))
    return entries
