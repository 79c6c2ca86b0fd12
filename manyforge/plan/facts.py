"""The defaults that the project's files give its stages, and the paths that they must have."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from packaging.specifiers import SpecifierSet

from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.errors import UsageError
from manyforge.frameworks import torch_builds
from manyforge.model.accelerator import CPU
from manyforge.model.versions import LATER_PYTHONS, NEWER_PYTHONS, USUAL_PYTHONS, numbers
from manyforge.plan.guesses import StageGuesses
from manyforge.plan.locating import Located
from manyforge.plan.stages import ResolvedStage
from manyforge.project import metadata
from manyforge.project.project import Project
from manyforge.settings.model import Options


class Facts:
    def __init__(self, located: Located, stages: Mapping[str, ResolvedStage]) -> None:
        self._stages = stages
        self._flags = located.flags
        self._is_relocated = bool(located.guesses)
        self.found_package = any("path" in guess.settings for guess in located.guesses)
        # Also the default Pythons that a guessed torch lacks, for `--only` to find their ids.
        self.keeps_every_cell = False
        self.guesses = cache(self._guesses)
        self._needed_for = cache(self._needed_pythons)
        self._can_build = cache(self._has_all_for)
        self._tables = [table for stage in stages.values() for table in stage.tables]
        self.project = Project(
            located.tree,
            {".", *(table.path for table in self._tables)},
            {path for table in self._tables for path in table.include},
        )
        self._python_ranges: dict[str, str] = {}
        for name, stage in stages.items():
            # A stage cannot be installed where what it needs cannot.
            wanted = SpecifierSet(self.project.package(stage.settings.path).requires_python.value)
            for need in stage.settings.needs:
                wanted &= self._python_ranges[need]
            self._python_ranges[name] = str(wanted)

    @cached_property
    def default_cuda(self) -> str:
        stages = self._stages.values()
        axes = any(stage.settings.cuda or stage.axes["torch"] for stage in stages)
        keys = any(
            table.toolkit or table.gpu_archs or table.cuda_libs
            for table in (*self._tables, self._flags)
        )
        if axes or keys or self.project.sources.use_of_cuda:
            return DEFAULT_CUDA
        builds = [self.project.build_of(stage.settings.path) for stage in stages]
        for_torch = any(one.finds_torch_with_cmake and one.use_of_torch for one in builds)
        # A job fetches those, and a build that then finds no nvcc often goes on without kernels.
        unseen = self.project.unread_submodules and any(build.names_cuda for build in builds)
        return DEFAULT_CUDA if for_torch or unseen else CPU

    def _guesses(self, name: str) -> StageGuesses:
        stage = self._stages[name]
        rules = (*stage.settings.exclude, *(one.when for one in stage.settings.override))
        # Whatever was written for the default CUDA must keep it, whichever torch is chosen.
        keeps_cuda = (
            len(self._stages) > 1
            or self.default_cuda == CPU
            or any(rule.cuda for rule in rules)
            or any(one.toolkit or one.image for one in (*stage.tables, self._flags))
        )
        named = (*stage.axes["python"], *stage.written_axes["python"])
        return StageGuesses(
            stage,
            self._flags,
            self.project.build_of(stage.settings.path),
            default_pythons=self._usual_pythons(name),
            refused={python for python in named if self.refusal_of(name, python)},
            cuda=self.default_cuda if keeps_cuda else None,
        )

    def compiles_kernels(self, folder: str) -> bool:
        # With `path` set by hand, a package that shares sources may be the one for the CPU.
        return self.project.build_of(folder).compiles_kernels(also_outside=self._is_relocated)

    def is_needed(self, stage: str) -> bool:
        return any(stage in table.needs for table in self._tables)

    def default_pythons(self, stage: str, torch: str | None) -> tuple[str, ...]:
        """Of the cells with that torch. A stage also gets those that others need it for."""
        wanted = self._newer_pythons(stage, torch)
        if not self._stages[stage].settings.tag:
            wanted |= self._needed_for(stage)
        pythons = sorted({*self._usual_pythons(stage), *wanted}, key=numbers)
        if torch and torch_builds.is_newer_than_table(torch):  # no cell of it is left out later
            return tuple([one for one in pythons if one in _pythons_of(torch)] or pythons)
        return tuple(pythons)

    def torches(self, stage: str) -> Sequence[str | None]:
        """Those that were set, else the one that was guessed."""
        guessed = self.guesses(stage).torch
        return self._stages[stage].axes["torch"] or (guessed.usual if guessed else None,)

    def _newer_pythons(self, stage: str, torch: str | None) -> set[str]:
        classified = self.project.package(self._stages[stage].settings.path).classified_pythons
        named = _pythons_of(torch) if torch else classified
        return {one for one in NEWER_PYTHONS if one in named and self._can_build(stage, one)}

    def _needed_pythons(self, stage: str) -> set[str]:
        pythons: set[str] = set()
        for name, other in self._stages.items():
            if stage in other.needs and not other.axes["python"]:
                pythons.update(*(self._newer_pythons(name, torch) for torch in self.torches(name)))
                pythons.update(one for one in self._needed_for(name) if self._can_build(name, one))
        return pythons

    def _has_all_for(self, stage: str, python: str) -> bool:
        """Whether the stage, and each that it needs, can have a wheel for that Python."""

        def can_serve(need: ResolvedStage) -> bool:
            named, torches = need.axes["python"], filter(None, self.torches(need.name))
            is_built = python in named if named else all(python in _pythons_of(t) for t in torches)
            return bool(need.settings.tag) or (is_built and self._can_build(need.name, python))

        needs = (self._stages[name] for name in self._stages[stage].needs)
        return bool(self.allowed_pythons(stage, [python])) and all(map(can_serve, needs))

    def _usual_pythons(self, stage: str) -> tuple[str, ...]:
        for choices in (USUAL_PYTHONS, LATER_PYTHONS):
            if found := self.allowed_pythons(stage, choices):
                return found
        return USUAL_PYTHONS  # each is then left out, with its reason

    def allowed_pythons(self, stage: str, choices: Sequence[str]) -> tuple[str, ...]:
        tag = self.project.build_of(self._stages[stage].settings.path).tag
        oldest = numbers(tag.value.oldest_python) if tag and tag.value.refuses_older else ()
        allowed = (one for one in choices if not self.refusal_of(stage, one))
        return tuple(one for one in allowed if numbers(one) >= oldest)

    def refusal_of(self, stage: str, python: str) -> str | None:
        wanted = self._python_ranges[stage]
        if metadata.allows(wanted, python):
            return None
        return f'the project requires Python "{wanted}"'

    def check_paths(self, stage: str, options: Options) -> None:
        # `include` may name a link that leads out: that is how to ask for a copy of its target.
        for key, path in (("path", options.path), ("version-file", options.version_file)):
            if not self.project.holds(path):
                raise UsageError(
                    f'stage "{stage}": {key} "{path}" leads out of the project through a link',
                    next_step="move it into the project: a job gets a copy of the project alone",
                )
        folder = self.project.tree / options.path
        # Shell lines may yet write what is missing.
        scripted = options.before_all or options.before_build
        if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on odd names)
            raise UsageError(
                f'stage "{stage}": path "{options.path}" is not a folder of the project',
                next_step="correct `path`; if it is a submodule, fetch it first",
            )
        if not scripted and not metadata.is_project(folder):
            raise UsageError(
                f'stage "{stage}": there is no pyproject.toml or setup.py in "{folder.absolute()}"',
                next_step="name the project's folder, or set `path` to the folder that has one",
            )

    def version_file(self, stage: str, options: Options) -> str:
        """From the project's root, though it may be written from the stage's folder."""
        for path in (Path(options.version_file), Path(options.path, options.version_file)):
            if os.path.isfile(self.project.tree / path) and self.project.holds(str(path)):  # noqa: PTH113
                return path.as_posix()
        if options.before_all or options.before_build:
            return options.version_file
        raise UsageError(
            f'stage "{stage}": version-file "{options.version_file}" is not a file of the project',
            next_step="name the file that holds __version__, from the project's root",
        )


def _pythons_of(torch: str) -> tuple[str, ...]:
    """One that is newer than the table is expected to be like the newest in it."""
    known = torch_builds.newest_known() if torch_builds.is_newer_than_table(torch) else torch
    release = torch_builds.release(known, "x86_64")
    return release.pythons if release else ()
