"""Print an image's description: what was asked for, with the versions that are really there."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

FORGE = Path("/opt/manyforge")
CUDA = Path("/usr/local/cuda")
PROGRAMS = {
    "glibc": ("getconf", "GNU_LIBC_VERSION"),
    "uv": ("uv", "--version"),
    "gcc": ("gcc", "-dumpfullversion", "-dumpversion"),
    "auditwheel": ("auditwheel", "--version"),
    "patchelf": ("patchelf", "--version"),
    "cmake": ("cmake", "--version"),
    "ninja": ("ninja", "--version"),
}


def version_of(*command: str, pattern: str = r"\d+(?:\.\d+)+") -> str:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return re.findall(pattern, output)[0]


def cuda_versions() -> dict[str, str]:
    found = {}
    for line in (FORGE / "contents.txt").read_text().splitlines():
        if match := re.match(r"cuda-(\w+) \S+/\S+-([\d.]+)-[^-]+ ", line):
            found[match[1]] = match[2]
    if "cudart" in found:
        found["cuda"] = found.pop("cudart")
    if (CUDA / "bin/nvcc").exists():
        found["cuda"] = version_of(str(CUDA / "bin/nvcc"), "--version", pattern=r"V([\d.]+)")
    for header in (CUDA / "include/cudnn_version.h", Path("/usr/include/cudnn_version.h")):
        if header.exists() and "cudnn" not in found:
            parts = re.findall(
                r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) (\d+)", header.read_text()
            )
            found["cudnn"] = ".".join(parts)
    return found


def main(recipe: Path) -> None:
    request = json.loads((recipe / "request.json").read_text())
    os.environ.update(request["env"])
    description = request["description"] | {
        "name": (recipe / "name").read_text(),
        "id": "sha256:" + hashlib.sha256((FORGE / "contents.txt").read_bytes()).hexdigest(),
    }
    versions = {
        name: version_of(*command) for name, command in PROGRAMS.items() if shutil.which(command[0])
    }
    for name, path in description["pythons"].items():
        versions[f"python{name}"] = version_of(path, "--version")
    stub = FORGE / "driver-stub"
    description["driver_stub"] = str(stub) if (stub / "libcuda.so.1").exists() else None
    description["versions"] |= versions | cuda_versions()
    print(json.dumps(description, indent=2))


main(Path(sys.argv[1]))
