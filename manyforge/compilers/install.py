"""Put the shims in place of the compilers, and take them away again."""

import json
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from manyforge.accelerators.cuda.targets import target_of, wants_ptx
from manyforge.compilers.cache.digests import digest_bytes
from manyforge.compilers.config import (
    CALL_LOG_FILE,
    CONFIG_FILE,
    LINE_TABLE_STAMP,
    NESTED,
    SET_ASIDE,
    SPECULATORS_FOLDER,
    Config,
    python_command,
)
from manyforge.compilers.driver.command import ANY_SOURCE_SUFFIXES
from manyforge.compilers.locks import is_held

_HOST_COMPILERS = ("cc", "c++", "gcc", "g++")
_ASK_PYTHON = (
    "import sys, sysconfig;"
    "print('%d.%d' % sys.version_info[:2], sys.abiflags, sysconfig.get_path('include'), sep='\\n')"
)


def install_shims(config: Config) -> dict[str, str]:
    """Return the variables that make a build use the shims."""
    remove_shims(config)
    work = Path(config.work)
    shutil.rmtree(work, ignore_errors=True)
    folder = work / "bin"
    folder.mkdir(parents=True)
    Path(config.cache).mkdir(parents=True, exist_ok=True)
    variables = {
        "PATH": os.pathsep.join([str(folder), os.environ["PATH"]]),
        # Build systems use ccache unasked, and it returns stale objects from nvcc.
        "CCACHE_DISABLE": "1",
        "TORCH_NO_COMPILER_WRAPPER": "1",
        "RUSTC_WRAPPER": str(folder / "note-rustc"),
    }
    write_script(folder / "note-rustc", _rustc_script(work))
    for name in ("ar", "ranlib"):  # they date an archive's members unless told not to
        if real := shutil.which(name):
            write_script(folder / name, f'exec {shlex.quote(real)} -D "$@"\n')
    compilers = {
        f"{folder}/{name}": real for name in _HOST_COMPILERS if (real := shutil.which(name))
    }
    for variable in ("CC", "CXX"):
        if real := shutil.which(os.environ.get(variable, "")):
            variables[variable] = str(folder / variable / Path(real).name)
            compilers[variables[variable]] = real
    for shim, real in compilers.items():
        write_script(Path(shim), _host_script(work, real))
    (work / CONFIG_FILE).write_text(json.dumps(_completed(config, compilers)._asdict()))
    shim_toolkits(config)
    for clang in config.clangs:
        replace_program(Path(clang), _launch_line(work, "clang", clang + SET_ASIDE))
    for program, answer in config.gpu_listers.items():
        replace_program(Path(program), f"echo {shlex.quote(answer)}\n")
    return variables


def shim_toolkits(config: Config) -> None:
    """Shim each toolkit that has no shims yet. A build requirement can bring its own."""
    for folder in toolkit_folders(config):
        nvcc, ptxas = (f"{folder}/{name}{SET_ASIDE}" for name in ("nvcc", "ptxas"))
        replace_program(folder / "nvcc", _nvcc_script(Path(config.work), nvcc))
        replace_program(folder / "ptxas", _ptxas_script(ptxas))


def replace_program(program: Path, script: str) -> None:
    """`remove_shims` undoes this. Where the toolkit is read-only, builds call the real program."""
    real = program.with_name(program.name + SET_ASIDE)
    if program.exists() and not os.path.lexists(real):
        with suppress(OSError):
            _move(program, real)
            write_script(program, script)


def remove_shims(config: Config) -> None:
    """Undo `install_shims`, also one whose job was killed. The record of calls stays."""
    for marker in Path(config.work, SPECULATORS_FOLDER).glob("*"):
        if is_held(str(marker)):
            with suppress(ProcessLookupError):
                os.killpg(int(marker.name), signal.SIGKILL)
    others = {Path(program).parent for program in (*config.clangs, *config.gpu_listers)}
    for folder in toolkit_folders(config) | others:
        for real in list(folder.glob(f"*{SET_ASIDE}")):
            real.with_suffix("").unlink(missing_ok=True)
            _move(real, real.with_suffix(""))
    shutil.rmtree(config.bin, ignore_errors=True)


def _completed(config: Config, compilers: dict[str, str]) -> Config:
    answer = subprocess.check_output([config.python, "-I", "-c", _ASK_PYTHON], text=True)
    version, abi, include = answer.splitlines()
    environment = Path(config.python).parent.parent
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return config._replace(
        code=digest_bytes(b"".join(map(Path.read_bytes, sources))),
        version=version,
        abi=abi,
        python_include=os.path.realpath(include),
        site_packages=str(environment / f"lib/python{version}{abi}/site-packages"),
        compilers=compilers,
        gpu_targets=_nvcc_names(config.gpu_archs),
        gpu_ptx=_nvcc_names(filter(wants_ptx, config.gpu_archs)),
    )


def _nvcc_names(archs: Iterable[str]) -> list[str]:
    return [str(target).replace(".", "") for target in sorted(set(map(target_of, archs)))]


def toolkit_folders(config: Config) -> set[Path]:
    """Build scripts call nvcc by its full path, so a shim on PATH would not do."""
    folders: list[str | Path] = [
        f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin",
        *os.get_exec_path(),
        *Path(config.python).parent.parent.glob("lib/python*/site-packages/nvidia/*/bin"),
    ]
    return {
        Path(folder).resolve()
        for folder in folders
        if any(os.path.lexists(f"{folder}/nvcc{end}") for end in ("", SET_ASIDE))
    }


def _launch_line(work: Path, family: str, real: str) -> str:
    command = [*python_command("main"), str(work), family, real]
    return f'exec {shlex.join(command)} "$0" "$@"\n'


def _host_script(work: Path, real: str) -> str:
    """Python starts only for a compile or a link. GCC answers CMake's probes sooner than it."""
    compiles = "|".join(f'*"{end} "*' for end in (" -c", ".o", *ANY_SOURCE_SUFFIXES))
    return (
        f'case "${{{NESTED}:+nested}} $* " in\n'
        "nested* | *CompilerId.* | */cmTC_*.dir/*) ;;\n"
        f'*" @"*|{compiles}) {_launch_line(work, "gcc", real)};;\n'
        f'esac\nexec {shlex.quote(real)} "$@"\n'
    )


def _nvcc_script(work: Path, real: str) -> str:
    return (
        f'case "$*" in --version | --list-gpu-code) exec {shlex.quote(real)} "$@" ;; esac\n'
        + _launch_line(work, "nvcc", real)
    )


def _ptxas_script(real: str) -> str:
    """For a line table, ptxas looks up each file's modification time, unless the PTX gives one."""
    stamp = shlex.quote(rf's/^\(\s*\.file\s.*"\)[^"]*$/\1{LINE_TABLE_STAMP}/')
    return (
        f'case "${{{NESTED}:+nested}} $* " in\n'
        'nested*"line-info "* | nested*"lineinfo "* | nested*" -g "*)\n'
        f'  for word; do case $word in *.ptx) sed -i {stamp} "$word" ;; esac; done ;;\n'
        f'esac\nexec {shlex.quote(real)} "$@"\n'
    )


def _rustc_script(work: Path) -> str:
    """Rust is not cached, but a build that compiled some has not just downloaded its wheel."""
    log = shlex.quote(str(work / CALL_LOG_FILE))
    return (
        f"""case "$*" in *--emit*target-cpu=native*) echo '{{"rust": "native"}}' >>{log} ;;\n"""
        f"""*--emit*) echo '{{"rust": true}}' >>{log} ;; esac\nexec "$@"\n"""
    )


def _move(source: Path, target: Path) -> None:
    # fuse-overlayfs can leave a renamed symbolic link under both of its names.
    if source.is_symlink():
        target.symlink_to(source.readlink())
        source.unlink()
    else:
        source.rename(target)


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("x") as stream:  # never through a link, into the real compiler
        stream.write("#!/bin/sh\n" + body)
    path.chmod(0o755)
