"""A CycloneDX list of the libraries that were copied or linked into a wheel (PEP 770)."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from manyforge.files import sha256_of
from manyforge.wheels.names import WheelName

SBOM_FILE = "sboms/manyforge.cdx.json"
_IMAGE_CONTENTS = Path("/opt/manyforge/contents.txt")
_ARCHIVE = re.compile(r"(\S+) (\S+)/(\S+)-([^-]+)-([^-]+)\.(?:conda|tar\.bz2) ")
# Where the packages of each of the image's requests lie.
_PLACES = {
    "/opt/manyforge/gcc/": "gcc",
    "/opt/manyforge/packages/": "packages",
    "/usr/local/cuda/": r"toolkit|cuda-\w+",
    "/usr/lib64/libgomp.": "openmp",
}
_FOR_LINKING = re.compile(r"[-_](devel|dev|static)\b")
_PART_OF = {"cudadevrt": "cudart", "gcc_eh": "gcc"}


class _Package(NamedTuple):
    subdir: str
    name: str
    version: str
    build: str


def sbom_text(name: WheelName, *, bundled: Iterable[Path], static: Iterable[Path]) -> bytes:
    """It has no time and no serial number, so that one commit gives the same bytes."""
    own = f"pkg:pypi/{name.name.replace('_', '-')}@{quote(name.version)}"
    parts = [*_components(bundled, "bundled"), *_components(static, "static")]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": {"type": "library", "bom-ref": own, "purl": own}
            | {"name": name.name, "version": name.version},
            "tools": {"components": [{"type": "application", "name": "manyforge"}]},
        },
        "components": parts,
        "dependencies": [{"ref": own, "dependsOn": [part["bom-ref"] for part in parts]}],
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def _components(files: Iterable[Path], how: str) -> Iterator[dict[str, Any]]:
    by_digest = {sha256_of(file): file for file in sorted({file.resolve() for file in files})}
    for digest, file in sorted(by_digest.items(), key=lambda pair: (pair[1].name, pair[0])):
        component: dict[str, Any] = {
            "type": "library",
            "bom-ref": f"{how}:{digest}",
            "name": file.name,
            "hashes": [{"alg": "SHA-256", "content": digest}],
            "properties": [{"name": "manyforge:linkage", "value": how}],
        }
        if package := _package_of(file):
            where = f"build={package.build}&channel=conda-forge&subdir={package.subdir}"
            component["version"] = package.version
            component["purl"] = f"pkg:conda/{package.name}@{quote(package.version)}?{where}"
        yield component


def _package_of(file: Path) -> _Package | None:
    """The image keeps no list of each package's files, so the names must agree."""
    request = next((name for place, name in _PLACES.items() if str(file).startswith(place)), None)
    if request is None or not _IMAGE_CONTENTS.exists():
        return None
    wanted = _stem(file.name.partition(".")[0])
    namesakes = [
        _Package(*rest)
        for asked, *rest in _ARCHIVE.findall(_IMAGE_CONTENTS.read_text())
        if re.fullmatch(request, asked) and _stem(rest[1]) == _PART_OF.get(wanted, wanted)
    ]

    def fits(package: _Package) -> tuple[bool, bool]:
        kind = _FOR_LINKING.search(package.name.replace("_linux", " "))
        return bool(kind) == (file.suffix == ".a"), "static" in package.name

    return max(namesakes, key=fits, default=None)


def _stem(name: str) -> str:
    """`libstdc++` and `libstdcxx-devel_linux-64` are both `stdcxx`."""
    bare = re.sub(r"^(lib|cuda-)|_linux-\w+$", "", name.replace("++", "xx").lower())
    return _FOR_LINKING.sub("", bare)
