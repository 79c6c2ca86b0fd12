"""Making a wheel's binaries load on a machine that is not the one that built them."""

import posixpath
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.elf import Elf, read_elf_file
from manyforge.binaries.elf_layout import MAGIC
from manyforge.binaries.start_code import switch_off
from manyforge.binaries.texts import ElfTexts, read_texts
from manyforge.errors import ForgeError
from manyforge.logs import Log
from manyforge.wheels.graft import companions, graft, libs_folder, run_tool
from manyforge.wheels.linkage import Graft, Inside, Linkage, Outside
from manyforge.wheels.mending import is_usual_loader, usual_loader
from manyforge.wheels.names import WheelName
from manyforge.wheels.policy import Policy
from manyforge.wheels.python_api import is_libpython
from manyforge.wheels.wheel import entries_to, expand, install_path, is_portable


@dataclass(frozen=True)
class Binary:
    file: Path  # an unpacked copy, which the repair may change
    elf: Elf

    @cached_property
    def texts(self) -> ElfTexts:
        with self.file.open("rb") as stream, suppress(BadBinary):
            return read_texts(BoundedReader.whole(stream), self.elf)
        return ElfTexts()


@dataclass(frozen=True)
class Repaired:
    files: Mapping[str, Path]  # the members that changed or are new
    from_vendor: frozenset[str]  # sonames that the vendor's packages must supply
    bundled: Sequence[Path]  # where the copied libraries came from
    outside: frozenset[str]  # sonames that are not in the wheel
    texts: Mapping[str, ElfTexts]  # by member, also of the copies


@dataclass
class _Resolution:
    """Where each needed library comes from, including those that bundled libraries need."""

    grafts: dict[str, Path] = field(default_factory=dict)
    grafted_into: list[str] = field(default_factory=list)
    outside: dict[str, Outside] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    bundled: list[Path] = field(default_factory=list)
    has_companions: bool = False


class Repair:
    def __init__(
        self,
        name: WheelName,
        binaries: Mapping[str, Binary],
        *,
        linkage: Linkage,
        policy: Policy,
        pythons: Sequence[str],
        keep_arithmetic: bool,
        scratch: Path,
        log: Log,
    ) -> None:
        self._name = name
        self._linkage = linkage
        self._policy = policy
        self._pythons = pythons
        self._keep_arithmetic = keep_arithmetic
        self._scratch = scratch
        self._log = log
        self._binaries = dict(binaries)
        self._as_built = {member: binary.elf for member, binary in binaries.items()}
        self._own = {install_path(member): elf for member, elf in self._as_built.items()}
        self._changed: dict[str, Path] = {}
        self._resolution = _Resolution()
        self._opened = {
            member: linkage.opened_from_vendor(binary.texts.versioned)
            for member, binary in binaries.items()
        }

    def run(self) -> Repaired:
        self._resolve_needs()
        if self._resolution.grafts:
            self._graft()
        for member in list(self._binaries):
            self._relink(member)
            self._mend_start(member)
        outside = self._resolution.outside.values()
        from_vendor = {source.name for source in outside if source.from_vendor}
        return Repaired(
            self._changed,
            frozenset(from_vendor.union(*self._opened.values())),
            self._resolution.bundled,
            frozenset(source.name for source in outside),
            {member: binary.texts for member, binary in self._binaries.items()},
        )

    def _resolve_needs(self) -> None:
        waiting = deque((member, binary.elf) for member, binary in self._binaries.items())
        while waiting:
            user, elf = waiting.popleft()
            self._require_policy(user, elf)
            for needed in elf.needed:
                self._resolution.seen.add(needed)
                if is_libpython(posixpath.basename(needed)):
                    continue
                source = self._linkage.source_of(needed, install_path(user), elf, self._own)
                if isinstance(source, Outside):
                    self._resolution.outside.setdefault(needed, source)
                elif isinstance(source, Graft):
                    waiting += self._plan_graft(user, needed, source.file)

    def _plan_graft(self, user: str, needed: str, file: Path | None) -> list[tuple[str, Elf]]:
        """Note the copy, and return the files whose own needs that brings in."""
        file = self._resolution.grafts.get(needed, file)
        if file is None:
            raise ForgeError(
                f"{user} needs {needed}, which is not in the wheel, a needed stage or the image",
                next_step="add its folder to LD_LIBRARY_PATH in `env` to have it bundled,"
                " or name it in `repair-exclude` if users install it themselves",
            )
        if user in self._binaries and user not in self._resolution.grafted_into:
            self._resolution.grafted_into.append(user)
        if needed in self._resolution.grafts:
            return []
        self._resolution.grafts[needed] = file
        self._resolution.bundled.append(file)
        brought = [(str(file), _read(file, str(file)))]
        for companion in companions(needed, file):
            self._resolution.has_companions = True
            self._resolution.bundled.append(companion)
            member = f"{libs_folder(self._name)}/{companion.name}"
            self._put(member, Path(shutil.copy(companion, self._scratch)))
            brought.append((member, self._binaries[member].elf))
        return brought

    def _require_policy(self, file: str, elf: Elf) -> None:
        if breaches := list(self._policy.breaches(elf)):
            raise ForgeError(
                f"{file} needs {'; '.join(breaches)}, which {self._policy.tag} does not allow",
                next_step="compile it in the build image instead of taking a ready-made binary,"
                " and with no -march flag",
            )

    def _graft(self) -> None:
        resolution = self._resolution
        results = graft(
            self._name,
            {member: self._binaries[member].file for member in resolution.grafted_into},
            resolution.grafts,
            leave_out=resolution.seen - resolution.grafts.keys(),
            scratch=self._scratch,
            log=self._log,
        )
        for member, file in results.items():
            self._put(member, file)

    def _put(self, member: str, file: Path) -> None:
        self._changed[member] = file
        with file.open("rb") as stream:
            is_elf = stream.read(len(MAGIC)) == MAGIC
        if is_elf:
            self._binaries[member] = Binary(file, _read(file, member))
            self._own[install_path(member)] = self._binaries[member].elf
        else:
            # auditwheel moves a program out of the scripts, and leaves a launcher in its place.
            self._binaries.pop(member, None)

    def _sources(self, member: str) -> dict[str, Outside]:
        """Map each needed library to the name to ask for and the folders to search."""
        sources = {}
        elf = self._binaries[member].elf
        for needed in elf.needed:
            source: Outside | Inside | Graft | None = self._resolution.outside.get(needed)
            if source is None and not is_libpython(posixpath.basename(needed)):
                source = self._linkage.source_of(needed, install_path(member), elf, self._own)
            if isinstance(source, Inside):
                folder, name = posixpath.split(source.path)
                source = Outside(name, (folder or ".",))
            if isinstance(source, Outside):
                sources[needed] = source
        return sources

    def _renames(self, member: str) -> list[str]:
        elf, options = self._binaries[member].elf, []
        for needed, source in self._sources(member).items():
            if source.name != needed:
                options += ["--replace-needed", needed, source.name]
        for needed in elf.needed:
            # The interpreter that loads an extension has these symbols, and often no such library.
            if elf.kind == "library" and is_libpython(posixpath.basename(needed)):
                options += ["--remove-needed", needed]
        return options

    def _search_path(self, member: str) -> tuple[str, ...]:
        path = install_path(member)
        # auditwheel drops the entries that lead out of the wheel, so start from those as built.
        if member in self._as_built:
            as_built = self._as_built[member].search_path
        else:
            as_built = ("$ORIGIN",) if self._resolution.has_companions else ()
        entries = [entry for entry in as_built if is_portable(entry)]
        folders = [self._linkage.in_site_packages(entry) for entry in as_built]
        sources = self._sources(member) | self._opened.get(member, {})
        folders += [folder for source in sources.values() for folder in source.folders]
        for folder in filter(None, folders):
            if folder not in {expand(entry, path) for entry in entries}:
                entries += entries_to(folder, path, self._pythons)
        return tuple(entries)

    def _relink(self, member: str) -> None:
        elf, wanted = self._binaries[member].elf, self._search_path(member)
        stale = wanted != elf.search_path or (elf.rpath and elf.runpath)
        self._patch(member, self._renames(member))
        if stale and (not wanted or (elf.rpath and elf.runpath)):
            self._patch(member, ["--remove-rpath"])
        if stale and wanted:
            # Unlike RUNPATH, RPATH also serves the libraries' own needs, and LD_LIBRARY_PATH
            # cannot put another CUDA ahead of it.
            self._patch(member, ["--force-rpath", "--set-rpath", ":".join(wanted)])

    def _mend_start(self, member: str) -> None:
        binary = self._binaries[member]
        if binary.elf.kind == "program":
            usual = usual_loader(binary.elf.processor)
            if usual and binary.elf.loader and not is_usual_loader(binary.elf.loader):
                self._patch(member, ["--set-interpreter", usual])
        elif not self._keep_arithmetic:
            for setter in binary.elf.mode_setters:
                self._log(
                    f"switching off the code in {member} that makes a process {setter.effect}"
                )
                switch_off(setter, binary.file, binary.elf.processor)
                self._changed[member] = binary.file

    def _patch(self, member: str, options: list[str]) -> None:
        if options:
            file = self._binaries[member].file
            self._log(f"patchelf {' '.join(options)} {member}")
            run_tool(["patchelf", *options, str(file)], doing=f"patch {member}", log=self._log)
            self._put(member, file)


def _read(file: Path, member: str) -> Elf:
    try:
        return read_elf_file(file)
    except BadBinary as error:
        raise ForgeError(
            f"{member} could not be loaded after the repair: {error}",
            next_step="if the build strips or patches it, leave that out",
        ) from error
