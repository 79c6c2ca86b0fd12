"""Make an Arm library with another library's symbols, whose functions only return an error.

Usage: arm_stub.py BINUTILS_FOLDER LIBRARY STUB [BASELINE]. With a baseline, the stub has only the
versions of symbols that it promises, so what is linked against the stub needs no newer ones.
"""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Symbol

STUB_ERROR = 34  # CUDA_ERROR_STUB_LIBRARY
SECTIONS = {"STT_OBJECT": (".bss", "object"), "STT_TLS": ('.tbss,"awT",%nobits', "tls_object")}


def promised_versions(baseline: str) -> set[str]:
    policies = json.loads((files("auditwheel.policy") / "manylinux-policy.json").read_bytes())
    (policy,) = (entry for entry in policies if entry["name"] == baseline)
    families = policy["symbol_versions"]["aarch64"]
    return {f"{family}_{number}" for family, numbers in families.items() for number in numbers}


def exported(elf: ELFFile) -> Iterator[tuple[int, str, Symbol]]:
    """Each symbol, after the number and name of its version."""
    table, numbers = map(elf.get_section_by_name, (".gnu.version_d", ".gnu.version"))
    versions = table.iter_versions() if table else ()
    names = {version["vd_ndx"]: next(aliases).name for version, aliases in versions}
    for index, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
        if isinstance(symbol["st_shndx"], int) and symbol["st_info"]["bind"] != "STB_LOCAL":
            number = numbers.get_symbol(index)["ndx"] if numbers else 1
            number = number & 0x7FFF if isinstance(number, int) else 1
            yield number, names.get(number, ""), symbol


def assembly(symbol: Symbol) -> str:
    name, size = symbol.name, symbol["st_size"]
    if symbol["st_info"]["type"] not in SECTIONS:
        return f".text; .globl {name}; .type {name},%function; {name}: mov w0,#{STUB_ERROR}; ret\n"
    section, kind = SECTIONS[symbol["st_info"]["type"]]
    start = f".section {section}; .balign 16; .globl {name}; .type {name},%{kind}"
    return f"{start}; .size {name},{size}; {name}: .zero {size}\n"


def main(binutils: str, library: str, stub: str, baseline: str = "") -> None:
    promised = promised_versions(baseline) if baseline else None
    with Path(library).open("rb") as stream:
        elf = ELFFile(stream)
        soname = next(elf.get_section_by_name(".dynamic").iter_tags("DT_SONAME")).soname
        symbols = sorted(exported(elf), key=lambda entry: entry[0])
    # Of several versions of one symbol, the latest.
    kept = {
        symbol.name: (at, symbol) for _, at, symbol in symbols if promised is None or at in promised
    }
    by_version = defaultdict(list)
    for name, (version, _) in kept.items():
        by_version[version].append(f"{name};")
    with TemporaryDirectory() as folder:
        Path(folder, "stub.s").write_text("".join(assembly(symbol) for _, symbol in kept.values()))
        script = "".join(f"{at} {{ {' '.join(names)} }};\n" for at, names in by_version.items())
        Path(folder, "versions").write_text(script)
        tool = f"{binutils}/aarch64-conda-linux-gnu-"
        link = [
            f"{tool}ld",
            "-shared",
            "-z",
            "noexecstack",
            "-soname",
            soname,
            "stub.o",
            "-o",
            stub,
        ]
        subprocess.run([f"{tool}as", "stub.s", "-o", "stub.o"], cwd=folder, check=True)
        subprocess.run(
            link + ["--version-script=versions"] * bool(baseline), cwd=folder, check=True
        )


main(*sys.argv[1:])
