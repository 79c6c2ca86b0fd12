"""Put the shims in place of the compilers, and take them away again."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import manyforge
from manyforge.accelerators.cuda.targets import target_of, wants_ptx
from manyforge.compiler_cache.command import ANY_SOURCE_SUFFIXES
from manyforge.compiler_cache.config import (
    ALL_OF_TORCH_HEADER,
    CALL_LOG_FILE,
    CONFIG_FILE,
    LINE_TABLE_STAMP,
    NESTED,
    SET_ASIDE,
    SPECULATORS_FOLDER,
    Config,
)
from manyforge.compiler_cache.locks import is_held
from manyforge.compiler_cache.tuning import tuning_variables

_HOST_COMPILERS = ("cc", "c++", "gcc", "g++")
_ASK_PYTHON = (
    "import sys, sysconfig;"
    "print('%d.%d' % sys.version_info[:2], sys.abiflags, sysconfig.get_path('include'), sep='\\n')"
)


@dataclass(frozen=True)
class ShimSettings:
    cache: Path
    work: Path
    python: Path
    share_objects: bool
    verify_sharing: bool
    namespace: str  # if not empty, only entries made under this name are used
    slots: int  # compilers that may run at once on the whole machine
    gpu_archs: tuple[str, ...] = ()
    force_gpu_archs: bool = False
    pretend_gpu: bool = False
    lean_headers: bool = False
    frugal: bool = False  # the compilers get no more memory than they would take
    clangs: tuple[str, ...] = ()
    gpu_listers: Mapping[str, str] = field(default_factory=dict)  # a program, and what it prints
    secrets: tuple[str, ...] = ()  # no object that may hold one is stored


def install_shims(settings: ShimSettings) -> dict[str, str]:
    """Return the variables that make a build use the shims."""
    remove_shims(settings)
    shutil.rmtree(settings.work, ignore_errors=True)
    folder = settings.work / "bin"
    folder.mkdir(parents=True)
    settings.cache.mkdir(parents=True, exist_ok=True)
    variables = {
        "PATH": os.pathsep.join([str(folder), os.environ["PATH"]]),
        # Build systems use ccache unasked, and it returns stale objects from nvcc.
        "CCACHE_DISABLE": "1",
        "TORCH_NO_COMPILER_WRAPPER": "1",
        "RUSTC_WRAPPER": str(folder / "note-rustc"),
    }
    write_script(folder / "note-rustc", _rustc_script(settings.work))
    for name in ("ar", "ranlib"):  # they date an archive's members unless told not to
        if real := shutil.which(name):
            write_script(folder / name, f'exec {shlex.quote(real)} -D "$@"\n')
    compilers = {f"{folder}/{one}": real for one in _HOST_COMPILERS if (real := shutil.which(one))}
    for variable in ("CC", "CXX"):
        if real := shutil.which(os.environ.get(variable, "")):
            variables[variable] = str(folder / variable / Path(real).name)
            compilers[variables[variable]] = real
    for shim, real in compilers.items():
        write_script(Path(shim), _host_script(settings.work, real))
    (settings.work / CONFIG_FILE).write_text(json.dumps(_config(settings, compilers)._asdict()))
    (settings.work / ALL_OF_TORCH_HEADER).write_text("#include <torch/all.h>\n")
    shim_toolkits(settings)
    for clang in settings.clangs:
        replace_program(Path(clang), _launch_line(settings.work, "clang", clang + SET_ASIDE))
    for program, answer in settings.gpu_listers.items():
        replace_program(Path(program), f"echo {shlex.quote(answer)}\n")
    return variables


def shim_toolkits(settings: ShimSettings) -> None:
    """Those that have no shims yet. A build requirement can bring one of its own."""
    for folder in toolkit_folders(settings):
        nvcc, ptxas = (f"{folder}/{name}{SET_ASIDE}" for name in ("nvcc", "ptxas"))
        replace_program(folder / "nvcc", _launch_line(settings.work, "nvcc", nvcc))
        replace_program(folder / "ptxas", _ptxas_script(ptxas))


def replace_program(program: Path, script: str) -> None:
    """Until `remove_shims`. Where the toolkit is read-only, builds just call the real one."""
    real = program.with_name(program.name + SET_ASIDE)
    if program.exists() and not os.path.lexists(real):
        with suppress(OSError):
            _move(program, real)
            write_script(program, script)


def remove_shims(settings: ShimSettings) -> None:
    """Undo `install_shims`, also one whose job was killed. The record of calls stays."""
    for marker in (settings.work / SPECULATORS_FOLDER).glob("*"):
        if is_held(str(marker)):
            with suppress(ProcessLookupError):
                os.killpg(int(marker.name), signal.SIGKILL)
    others = {Path(program).parent for program in (*settings.clangs, *settings.gpu_listers)}
    for folder in toolkit_folders(settings) | others:
        for real in list(folder.glob(f"*{SET_ASIDE}")):
            real.with_suffix("").unlink(missing_ok=True)
            _move(real, real.with_suffix(""))
    shutil.rmtree(settings.work / "bin", ignore_errors=True)


def _config(settings: ShimSettings, compilers: dict[str, str]) -> Config:
    answer = subprocess.check_output([settings.python, "-I", "-c", _ASK_PYTHON], text=True)
    version, abi, include = answer.splitlines()
    return Config(
        cache=str(settings.cache),
        work=str(settings.work),
        version=version,
        abi=abi,
        python_include=os.path.realpath(include),
        site_packages=str(
            settings.python.parent.parent / f"lib/python{version}{abi}/site-packages"
        ),
        share_objects=settings.share_objects,
        verify_sharing=settings.verify_sharing,
        namespace=settings.namespace,
        slots=max(1, settings.slots),
        compilers=compilers,
        gpu_targets=_nvcc_names(settings.gpu_archs),
        gpu_ptx=_nvcc_names(filter(wants_ptx, settings.gpu_archs)),
        force_gpu_archs=settings.force_gpu_archs,
        pretend_gpu=settings.pretend_gpu,
        secrets=list(settings.secrets),
        lean_headers=settings.lean_headers,
        tuning={} if settings.frugal else tuning_variables(settings.work),
    )


def _nvcc_names(archs: Iterable[str]) -> list[str]:
    return [str(target).replace(".", "") for target in sorted(set(map(target_of, archs)))]


def toolkit_folders(settings: ShimSettings) -> set[Path]:
    """Build scripts call nvcc by its full path, so a shim on PATH would not do."""
    folders: list[str | Path] = [
        f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin",
        *os.get_exec_path(),
        *settings.python.parent.parent.glob("lib/python*/site-packages/nvidia/*/bin"),
    ]
    return {
        Path(folder).resolve()
        for folder in folders
        if any(os.path.lexists(f"{folder}/nvcc{end}") for end in ("", SET_ASIDE))
    }


def _launch_line(work: Path, family: str, real: str) -> str:
    root = str(Path(manyforge.__file__).parent.parent)
    program = (
        f"import sys; sys.path.append({root!r});"
        "from manyforge.compiler_cache.main import main; main(*sys.argv[1:])"
    )
    command = [sys.executable, "-I", "-S", "-X", "utf8", "-c", program, str(work), family, real]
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
