"""For each library that a built wheel needs, where its users will get it from."""

import os
import posixpath
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from manyforge.accelerators import is_cuda_library, is_driver, rules_out
from manyforge.accelerators.cuda.libraries import library_name, no_older_than
from manyforge.binaries.bounded_reader import BadBinary
from manyforge.binaries.elf import Elf, has_library_name, processor_of
from manyforge.frameworks import FRAMEWORKS, TORCH, framework_of
from manyforge.model.accelerator import VendorLibrary
from manyforge.model.job import BuildSpec
from manyforge.model.user_variables import apply_env
from manyforge.wheels.contents import read_contents
from manyforge.wheels.plugin_hosts import plugin_host
from manyforge.wheels.policy import Policy
from manyforge.wheels.wheel import expand, install_path, is_portable, open_wheel

_FRAMEWORK_FOLDERS = [
    folder for framework in FRAMEWORKS.values() for folder in framework.library_folders
]
_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib64", "/usr/local/lib")


@dataclass(frozen=True)
class Outside:
    """The user's machine has it, or another wheel."""

    name: str  # to ask the loader for
    folders: tuple[str, ...] = ()  # to search, seen from site-packages
    from_vendor: bool = False  # the wheel must require the vendor's package


@dataclass(frozen=True)
class Inside:
    """The wheel has it."""

    path: str


@dataclass(frozen=True)
class Graft:
    """It must be copied into the wheel."""

    file: Path | None  # None: it is nowhere to be found


class Linkage:
    def __init__(
        self,
        spec: BuildSpec,
        policy: Policy,
        needed_wheels: Sequence[Path],
        site_packages: Path,
        *,
        pins_torch: bool,
    ) -> None:
        # A torch of known version brings its libraries, and admits no other release of them.
        is_torchs = (
            spec.wheel.runtime_is_default and spec.wheel.cuda_runtime == "pip" and pins_torch
        )
        self._runtime = "torch" if is_torchs else spec.wheel.cuda_runtime
        self._spec = spec
        self._policy = policy
        self._needed_wheels = needed_wheels
        self._site = site_packages.resolve()

    def source_of(
        self, needed: str, path: str, elf: Elf, own: Mapping[str, Elf]
    ) -> Outside | Inside | Graft:
        """Decide where the file at `path` gets `needed` from. `own` has the wheel's binaries."""
        # A library without a soname is needed by the path that the linker was given.
        name = posixpath.basename(needed)
        if self._policy.allows(name) or is_driver(name):
            return Outside(name)
        if inside := _among(name, own, path, elf):
            return Inside(inside)
        if staged := self._stage_files.get(name):
            return _installed_at(staged)
        if outside := self._by_cuda_runtime(name):
            return outside
        accelerator = self._spec.cell.accelerator
        if name in accelerator.libraries_among(elf.needed) and not is_cuda_library(name):
            return Outside(name, TORCH.library_folders if self._spec.cell.torch else ())
        folders = [posixpath.dirname(needed), *self._folders_of(path, elf)]
        file = self._find(name, folders)
        installed = self.in_site_packages(str(file.parent)) if file else None
        if installed is not None and not is_cuda_library(name):
            return Outside(name, (installed,))
        if framework_of(name) or self._is_excluded(name, file):
            return Outside(name)
        source = self._last_resort(name) if file is None else Graft(file)
        is_the_machines = (
            plugin_host(name) and "plugin-hosts" not in self._spec.wheel.leave_unmended
        )
        return Outside(name) if is_the_machines and isinstance(source, Graft) else source

    def vendor_library(self, soname: str) -> VendorLibrary | None:
        """Describe the package for a soname, with no release older than the toolkit's own."""
        accelerator = self._spec.cell.accelerator
        library, file = accelerator.library(soname), self._find(soname, ())
        if library and file and self._spec.image.toolkit == accelerator:
            return no_older_than(library, file.resolve().name)
        return library

    def opened_from_vendor(self, sonames: Iterable[str]) -> dict[str, Outside]:
        """Of the sonames that a binary opens, keep those that `cuda-libs` names."""
        named = {entry.partition("=")[0] for entry in self._spec.image.cuda_libs}
        accelerator = self._spec.cell.accelerator
        sources = {
            name: self._by_cuda_runtime(name)
            for name in sonames
            if library_name(name) in named and not rules_out(accelerator, name)
            if self._runtime == "pip" and self._find(name, ())
        }
        return {name: source for name, source in sources.items() if source and source.from_vendor}

    def in_site_packages(self, folder: str) -> str | None:
        """An absolute folder as seen from site-packages, if it is in there."""
        real = Path(os.path.realpath(folder))
        inside = folder.startswith("/") and real.is_relative_to(self._site)
        return real.relative_to(self._site).as_posix() if inside else None

    def _by_cuda_runtime(self, name: str) -> Outside | None:
        runtime = self._runtime
        if not is_cuda_library(name) or runtime == "bundle":
            return None
        library = self._spec.cell.accelerator.library(name)
        if library is None or runtime == "system" or self._is_excluded(name, None):
            return Outside(name)
        if runtime == "pip" or not library.comes_with_torch:
            return Outside(name, (library.folder,), from_vendor=True)
        # Older builds of torch hold CUDA's libraries themselves.
        return Outside(name, (*TORCH.library_folders, library.folder))

    def _is_excluded(self, name: str, file: Path | None) -> bool:
        texts = (name, str(file), str(file.resolve())) if file else (name,)
        return any(
            fnmatchcase(text, pattern)
            for text in texts
            for pattern in self._spec.wheel.repair_exclude
        )

    def _folders_of(self, path: str, elf: Elf) -> Iterator[str]:
        for entry in elf.search_path:
            yield expand(entry, str(self._site / path)) if is_portable(entry) else entry
        # A framework is imported first, and its copy of a library such as libgomp is then loaded.
        if self._spec.cell.torch or any(map(framework_of, elf.needed)):
            yield from (str(self._site / folder) for folder in _FRAMEWORK_FOLDERS)

    def _find(self, name: str, folders: Iterable[str]) -> Path | None:
        for folder in (*folders, *self._machine_folders):
            file = Path(folder, name)
            if file.is_absolute() and file.parent.name != "stubs" and self._fits(file):
                return file
        return None

    def _fits(self, file: Path) -> bool:
        try:
            return processor_of(file) == self._spec.cell.platform.arch
        except (OSError, BadBinary):
            return False

    def _last_resort(self, name: str) -> Outside | Graft:
        if staged := self._stage_sonames.get(name):
            return _installed_at(staged)
        if installed := self._site_files.get(name):
            return (
                Graft(self._site / installed) if is_cuda_library(name) else _installed_at(installed)
            )
        return Graft(None)

    @cached_property
    def _machine_folders(self) -> list[str]:
        variables = apply_env(os.environ, self._spec.env)
        lists = ("AUDITWHEEL_LD_LIBRARY_PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH")
        chosen = [folder for name in lists for folder in variables.get(name, "").split(":")]
        toolkit = variables.get("CUDA_HOME", "/usr/local/cuda") + "/lib64"
        system = [*_configured_folders(Path("/etc/ld.so.conf")), *_SYSTEM_FOLDERS]
        return [*chosen, toolkit, *system, *_compiler_folders(variables.get("PATH"))]

    @cached_property
    def _stage_files(self) -> dict[str, str]:
        """The needed stages' libraries by file name, which takes no unpacking."""
        paths: list[str] = []
        for path in self._needed_wheels:
            with open_wheel(path) as wheel:
                paths += map(install_path, filter(has_library_name, wheel.members))
        return {posixpath.basename(path): path for path in sorted(paths, reverse=True)}

    @cached_property
    def _stage_sonames(self) -> dict[str, str]:
        libraries = (
            library for path in self._needed_wheels for library in read_contents(path).libraries
        )
        return {library.soname: library.path for library in libraries if library.soname}

    @cached_property
    def _site_files(self) -> dict[str, str]:
        files = sorted(self._site.rglob("*.so*"), reverse=True)
        return {file.name: file.relative_to(self._site).as_posix() for file in files}


def may_be_excluded(soname: str, repair_exclude: Iterable[str]) -> bool:
    """After the repair a library's folder is unknown, so only the last part of a path counts."""
    return any(fnmatchcase(soname, posixpath.basename(pattern)) for pattern in repair_exclude)


def _installed_at(path: str) -> Outside:
    return Outside(posixpath.basename(path), (posixpath.dirname(path) or ".",))


def _among(name: str, own: Mapping[str, Elf], path: str, elf: Elf) -> str | None:
    """Find the wheel's own library of that name. Of several, take the loader's choice."""
    libraries = {where: library for where, library in own.items() if library.kind == "library"}
    found = [where for where in libraries if posixpath.basename(where) == name]
    found = found or [where for where, library in libraries.items() if library.soname == name]
    searched = [expand(entry, path) for entry in (*elf.search_path, "$ORIGIN")]
    folders = {posixpath.dirname(where) or ".": where for where in found}
    return next(
        (folders[folder] for folder in searched if folder in folders), min(found, default=None)
    )


def _compiler_folders(path: str | None) -> list[str]:
    """GCC links its own libraries, such as libgomp, from folders that the loader may not know."""
    gcc = shutil.which("gcc", path=path)
    if gcc is None:
        return []
    done = subprocess.run([gcc, "-print-search-dirs"], capture_output=True, check=False)
    folders = os.fsdecode(done.stdout).strip().rpartition(": =")[2]
    return [os.path.realpath(folder) for folder in folders.split(":") if folder.startswith("/")]


def _configured_folders(file: Path, depth: int = 0) -> Iterator[str]:
    lines = file.read_text(errors="replace").splitlines() if file.is_file() and depth < 5 else []
    for line in (line.partition("#")[0].strip() for line in lines):
        if line.startswith("include "):
            pattern = file.parent / line.removeprefix("include ").strip()
            for included in sorted(pattern.parent.glob(pattern.name)):
                yield from _configured_folders(included, depth + 1)
        elif line:
            yield line
