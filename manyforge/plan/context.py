"""What every step of planning can ask: the project, its guesses and its default axes."""

import os
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.errors import UsageError
from manyforge.model.accelerator import CPU
from manyforge.plan.guessing.guesses import StageGuesses
from manyforge.plan.guessing.location import Located
from manyforge.plan.guessing.pythons import Pythons
from manyforge.plan.guessing.torch_version import (
    TorchChoice,
    cuda_for,
    limits_of_code,
    open_requirements,
)
from manyforge.plan.stages import ResolvedStage
from manyforge.project import metadata
from manyforge.project.build import CUDA_OF_MAJOR
from manyforge.project.project import Project
from manyforge.settings.model import Options


class PlanContext:
    def __init__(
        self, located: Located, stages: Mapping[str, ResolvedStage], last_torch: str | None = None
    ) -> None:
        self._last_torch = last_torch
        self.stages = stages
        self.flags = located.flags
        self._is_relocated = bool(located.guesses)
        self.has_guessed_path = any("path" in guess.settings for guess in located.guesses)
        self._tables = [table for stage in stages.values() for table in stage.tables]
        self.project = Project(
            located.tree,
            {".", *(table.path for table in self._tables)},
            {path for table in self._tables for path in table.include},
        )
        self.pythons = Pythons(stages, self.project, self.torches)
        self.guesses = cache(self._guesses)

    @cached_property
    def cuda_major(self) -> int | None:
        """The one that the stages' requirements name, unless the settings depend on the default."""
        stages = self.stages.values()
        named = (self.project.build_of(stage.settings.path).cuda_major for stage in stages)
        majors = {major.value for major in named if major}
        return majors.pop() if len(majors) == 1 and not any(map(self._names_cuda, stages)) else None

    def cuda_for(self, torch: str | None, arch: str) -> str:
        """The CUDA of a cell whose settings name none."""
        return (torch and cuda_for(torch, arch, self.cuda_major)) or self.default_cuda

    @cached_property
    def default_cuda(self) -> str:
        usual = CUDA_OF_MAJOR.get(self.cuda_major or 0, DEFAULT_CUDA)
        stages = self.stages.values()
        axes = any(stage.settings.cuda or stage.axes["torch"] for stage in stages)
        keys = any(
            table.toolkit or table.gpu_archs or table.cuda_libs
            for table in (*self._tables, self.flags)
        )
        if axes or keys or self.project.sources.use_of_cuda:
            return usual
        builds = [self.project.build_of(stage.settings.path) for stage in stages]
        for_torch = any(build.finds_torch_with_cmake and build.use_of_torch for build in builds)
        # A job fetches submodules, and a build that then finds no nvcc often skips the kernels.
        unseen = self.project.unread_submodules and any(build.names_cuda for build in builds)
        return usual if for_torch or unseen else CPU

    def torches(self, stage: str) -> Sequence[str | None]:
        """The versions of torch that the settings name, or else the one that was guessed."""
        choice = self.guesses(stage).torch
        return self.stages[stage].axes["torch"] or (choice.preferred if choice else None,)

    def _guesses(self, name: str) -> StageGuesses:
        stage = self.stages[name]
        return StageGuesses(stage, self.flags, self.project, self._torch_choice(stage))

    def _torch_choice(self, stage: ResolvedStage) -> TorchChoice | None:
        build = self.project.build_of(stage.settings.path)
        if (requirements := open_requirements(stage, build)) is None:
            return None
        usual = self.pythons.usual(stage.name)
        named = (*stage.axes["python"], *stage.written_axes["python"])
        is_promised = build.package.requires_python.value and not stage.axes["python"]
        choice = TorchChoice(
            stage=stage,
            flags=self.flags,
            requirements=requirements,
            default_pythons=usual,
            promised_pythons=usual if is_promised else (),
            refused_pythons={
                python for python in named if self.pythons.refusal(stage.name, python)
            },
            fixed_cuda=self.default_cuda if self._must_keep_cuda(stage) else None,
            cuda_major=self.cuda_major,
            limits=limits_of_code(stage, build, self._last_torch),
        )
        # One wheel for several Pythons cannot have a torch for each.
        return None if stage.settings.tag and choice.preferred is None else choice

    def _must_keep_cuda(self, stage: ResolvedStage) -> bool:
        """Whether the settings were written for the default CUDA, whichever torch is chosen."""
        return len(self.stages) > 1 or self.default_cuda == CPU or self._names_cuda(stage)

    def _names_cuda(self, stage: ResolvedStage) -> bool:
        rules = (*stage.settings.exclude, *(override.when for override in stage.settings.override))
        tables = (*stage.tables, self.flags)
        return any(rule.cuda for rule in rules) or any(
            table.toolkit or table.image for table in tables
        )

    def compiles_kernels(self, folder: str) -> bool:
        # Where the user sets `path`, a package that shares sources may be the one for the CPU.
        return self.project.build_of(folder).compiles_kernels(also_outside=self._is_relocated)

    def is_needed(self, stage: str) -> bool:
        return any(stage in table.needs for table in self._tables)

    def check_paths(self, stage: str, options: Options) -> None:
        # `include` is not checked: naming a link there asks for a copy of its target.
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
        """Return its path from the project's root. The setting may start at the stage's folder."""
        for path in (Path(options.version_file), Path(options.path, options.version_file)):
            if os.path.isfile(self.project.tree / path) and self.project.holds(str(path)):  # noqa: PTH113
                return path.as_posix()
        if options.before_all or options.before_build:
            return options.version_file
        raise UsageError(
            f'stage "{stage}": version-file "{options.version_file}" is not a file of the project',
            next_step="name the file that holds __version__, from the project's root",
        )
