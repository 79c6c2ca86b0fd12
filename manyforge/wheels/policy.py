"""What a manylinux tag allows, from auditwheel's policy data."""

import importlib.util
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from manyforge.binaries.elf import Elf, is_loader
from manyforge.errors import UnfitEnvironment

_OLD_NAMES = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
_LINUX_TAG = re.compile(
    r"(?P<family>linux|manylinux(?:1|2010|2014)|manylinux_2_(?P<minor>\d{1,3})|musllinux_\d+_\d+)"
    r"_(?P<processor>[a-z]\w+)"
)
_SHOWN_SYMBOLS = 3


@dataclass(frozen=True, kw_only=True)
class Policy:
    tag: str
    glibc_minor: int
    libraries: frozenset[str]
    versions: Mapping[str, list[str]]  # "GLIBCXX" -> its allowed versions
    banned: Mapping[str, list[str]]  # soname -> symbols that not every system has

    def allows(self, soname: str) -> bool:
        return soname in self.libraries or is_loader(soname)

    def allows_version(self, version: str) -> bool:
        family, _, number = version.partition("_")
        if glibc := re.fullmatch(r"GLIBC_2\.(\d{1,3})(\.\d+)?", version):
            return int(glibc[1]) <= self.glibc_minor
        return family not in self.versions or number in self.versions[family]

    def breaches(self, elf: Elf) -> Iterator[str]:
        """Yield what the file needs and a system of this tag may lack."""
        for library, version in elf.version_needs:
            # The loader is part of glibc. auditwheel lets a file use its private symbols.
            judged = version != "GLIBC_PRIVATE" if is_loader(library) else library in self.libraries
            if judged and not self.allows_version(version):
                symbols = sorted(symbol.name for symbol in elf.imports if symbol.version == version)
                more = " and more" if len(symbols) > _SHOWN_SYMBOLS else ""
                users = f" (for {', '.join(symbols[:_SHOWN_SYMBOLS])}{more})" if symbols else ""
                yield f"{version} of {library}{users}"
        for library in sorted(self.banned.keys() & elf.needed):
            required = {symbol.name for symbol in elf.imports if not symbol.weak}
            for symbol in sorted(required.intersection(self.banned[library])):
                yield f"{symbol} of {library}"
        if elf.x86_level > 1:
            yield f"a processor of level x86-64-v{elf.x86_level}"


def processor_of(platform: str) -> str | None:
    """The processor of a Linux platform tag."""
    found = _LINUX_TAG.fullmatch(platform)
    return found["processor"] if found else None


def policy_of(platform: str) -> Policy | None:
    """Return a tag's policy, or None if it is not manylinux and so promises no glibc."""
    found = _LINUX_TAG.fullmatch(platform)
    if not found or not found["family"].startswith("manylinux"):
        return None
    minor = _OLD_NAMES.get(found["family"]) or int(found["minor"])
    # A glibc version that has no policy of its own gets the libraries of the next one.
    known = _policies()
    data = known[min((version for version in known if version >= minor), default=max(known))]
    return Policy(
        tag=platform,
        glibc_minor=minor,
        libraries=frozenset(data["lib_whitelist"]),
        versions=data["symbol_versions"].get(found["processor"], {}),
        banned=data["blacklist"],
    )


@cache
def _policies() -> dict[int, Any]:
    # Found without importing auditwheel, which has no public interface and is slow to load.
    package = importlib.util.find_spec("auditwheel")
    if package is None or package.origin is None:
        raise UnfitEnvironment("auditwheel is not installed", next_step="pip install auditwheel")
    file = Path(package.origin).with_name("policy") / "manylinux-policy.json"
    policies = (policy for policy in json.loads(file.read_bytes()) if policy["name"] != "linux")
    return {int(policy["name"].rpartition("_")[2]): policy for policy in policies}
