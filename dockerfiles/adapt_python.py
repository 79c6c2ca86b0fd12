"""Make a conda interpreter build and load extensions as one of PyPA's does."""

import pprint
import re
import runpy
import struct
import sys
from pathlib import Path

from elftools.elf.elffile import ELFFile

# The same for every interpreter, so that they can share compiled objects.
FLAGS = "-fno-strict-overflow -Wsign-compare -DNDEBUG -O3 -Wall"
SETTINGS = {
    "AR": "ar",
    "CC": "gcc",
    "CXX": "g++",
    "LINKCC": "gcc",
    "MAINCC": "gcc",
    "LDSHARED": "gcc -pthread -shared",
    "BLDSHARED": "gcc -pthread -shared",
    "LDCXXSHARED": "g++ -pthread -shared",
    "CCSHARED": "-fPIC",
    "CFLAGS": FLAGS,
    "PY_CFLAGS": FLAGS,
    "OPT": "-DNDEBUG -O3 -Wall",
    "BASECFLAGS": "-fno-strict-overflow -Wsign-compare",
    "CONFIGURE_CFLAGS": "",
    "CONFIGURE_CPPFLAGS": "",
    "CONFIGURE_LDFLAGS": "",
    "CPPFLAGS": "",
    "LDFLAGS": "",
    "PY_LDFLAGS": "",
    "LIBPYTHON": "",
    "Py_ENABLE_SHARED": 0,
    "TZPATH": "/usr/share/zoneinfo",
}
DT_RUNPATH = 29


def replace(path: Path, content: bytes) -> None:
    """Write a new file, since the old one may be a hard link."""
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(content)
    path.chmod(mode)


def plain_build_settings(module: Path) -> None:
    settings = runpy.run_path(str(module))["build_time_vars"] | SETTINGS
    replace(module, f"build_time_vars = {pprint.pformat(settings)}\n".encode())
    for compiled in module.parent.glob(f"__pycache__/{module.stem}.*"):
        compiled.unlink()


def keep_libraries_private(program: Path) -> None:
    """A binary's RPATH also serves the libraries that it loads; its RUNPATH does not."""
    content = bytearray(program.read_bytes())
    with program.open("rb") as stream:
        dynamic = ELFFile(stream).get_section_by_name(".dynamic")
        for index, tag in enumerate(dynamic.iter_tags()):
            if tag.entry.d_tag == "DT_RPATH":
                struct.pack_into("<q", content, dynamic["sh_offset"] + 16 * index, DT_RUNPATH)
    replace(program, content)


def main(prefix: Path) -> None:
    for module in {path.resolve() for path in prefix.glob("lib/python3*/_sysconfigdata_*.py")}:
        if re.search(r"_linux_\w+-linux-gnu", module.name):
            plain_build_settings(module)
    loaders = [prefix / "bin/python", *prefix.glob("lib/python3*/lib-dynload/_ctypes.*.so")]
    for loader in {path.resolve() for path in loaders}:
        keep_libraries_private(loader)


main(Path(sys.argv[1]))
