"""The guesses that a plan applies. Each fills in only what the settings and flags leave unsaid."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.accelerators.cuda import Cuda
from manyforge.model.cell import Cell
from manyforge.model.guess import Guess, merged
from manyforge.model.versions import numbers
from manyforge.plan.guessing.torch_version import Target, TorchChoice
from manyforge.plan.stages import ResolvedStage
from manyforge.project import build_needs
from manyforge.project.fact import Fact
from manyforge.project.project import Project
from manyforge.settings.file import AXES
from manyforge.settings.model import Options, Settings, Stage

Guesses = tuple[Guess, ...]

_PRINTING_ORDER = ("torch", "cuda", "cuda-libs", "requires", "dependencies", "packages")


class StageGuesses:
    def __init__(
        self, stage: ResolvedStage, flags: Settings, project: Project, torch: TorchChoice | None
    ) -> None:
        """`torch` is None unless the stage needs a torch and leaves the choice to manyforge."""
        self.torch = torch
        self.build = project.build_of(stage.settings.path)
        self._stage = stage
        self._project = project
        self._tables = (*stage.tables, flags)
        self._guesses: dict[object, tuple[Stage, Guesses]] = {}
        self._patched: dict[object, Stage] = {}

    def apply(self, settings: Stage, cell: Cell) -> tuple[Stage, Guesses]:
        """Return the cell's settings with its guesses applied, and those guesses."""
        # All that a guess can depend on: a plan may have 100,000 cells.
        target = None if cell.torch or not self.torch else (cell.platform, cell.python)
        key = (id(settings), cell.accelerator, cell.torch, target)
        if key not in self._guesses:
            guesses = tuple(self._for_cell(settings, cell))
            self._guesses[key] = self._with_patch(settings, guesses), guesses
        return self._guesses[key]

    def _with_patch(self, settings: Stage, guesses: Guesses) -> Stage:
        """Cells with the same patch share one object."""
        patch = merged({**guess.settings, **guess.implied} for guess in guesses)
        options = {
            key: value for key, value in patch.items() if key not in AXES
        }  # the cell has those
        key = (id(settings), repr(options))
        if options and key not in self._patched:
            self._patched[key] = settings.refined(Options.model_validate(options).said())
        return self._patched.get(key, settings)

    def _for_cell(self, settings: Stage, cell: Cell) -> Iterator[Guess]:
        if isinstance(cell.accelerator, Cuda) and "cuda_libs" not in settings.said():
            for library in self._project.build_of(settings.path).cuda_libs:
                yield self._guess(library, {"cuda-libs": [library.value]}, "the sources use it")
        if not self._stage.has_one_folder:
            return
        yield from self._torch_version(settings, cell)
        yield from self._cuda_version(cell)
        for need in (*self._requires, *build_needs.for_old_torch(self.build.package, cell.torch)):
            yield self._guess(need, {"requires": [need.value]}, "needed, and not declared")
        if self._numpy:
            yield self._guess(self._numpy, {"dependencies": ["numpy"]}, "loaded, and not declared")
        if self._rust:
            yield self._guess(self._rust, {"packages": [self._rust.value]}, "the build runs cargo")

    def _guess(self, evidence: Fact[object], patch: dict[str, Any], reason: str) -> Guess:
        return evidence.guess(self._stage.name, patch, reason)

    def _torch_version(self, settings: Stage, cell: Cell) -> Iterator[Guess]:
        if not (self.torch and (evidence := self.build.use_of_torch)):
            return
        declared = (fact.value for fact in self.build.torch_requirements)
        bounds = dict.fromkeys(f'"{wanted}"' for wanted in declared if wanted.specifier)
        major = None if self._stage.axes["cuda"] else self.torch.cuda_major
        fitting = " and ".join([*bounds, *([f"CUDA {major}"] if major else []), "the settings"])
        if cell.torch and (limits := self.torch.limits_kept_by(cell.torch)):
            reason = f"the newest that {limits[0].value.because}, and fits {fitting}"
            guess = self._guess(limits[0], {"torch": cell.torch}, reason)
        elif cell.torch:
            guess = self._guess(evidence, {"torch": cell.torch}, f"the newest that fits {fitting}")
        else:
            fallback = self.torch.fallback(
                Target(cell.platform, cell.accelerator.version, cell.python)
            )
            reason = f"no torch of the table fits {fitting}; PyPI's is tried"
            guess = self._guess(evidence, {"requires": [fallback]}, reason)
        # Only a torch that the user names goes into the version's label.
        label = "" if settings.combine else cell.accelerator.defaults.get("local_version", "")
        is_said = "local_version" in settings.said()
        yield guess if is_said else replace(guess, implied={"local-version": label})

    def _cuda_version(self, cell: Cell) -> Iterator[Guess]:
        is_default = isinstance(cell.accelerator, Cuda) and not self._stage.axes["cuda"]
        patch, major = {"cuda": cell.accelerator.version}, self.build.cuda_major
        if is_default and major and numbers(cell.accelerator.version)[0] == major.value:
            yield self._guess(major, patch, f"this requirement is for CUDA {major.value}")
        elif is_default and self._sign_of_cuda:
            whose = "one that this torch is built for" if cell.torch else "the default version"
            yield self._guess(self._sign_of_cuda, patch, f"it uses CUDA; {whose}")

    @cached_property
    def _sign_of_cuda(self) -> Fact[None] | None:
        sources = self._project.sources
        return sources.sign_of_cuda(self.build.kernels or self.build.files) or sources.use_of_cuda

    def says(self, *keys: str) -> bool:
        """Whether the stage, an override or a flag sets one of these keys."""
        return any(table.model_fields_set.intersection(keys) for table in self._tables)

    @cached_property
    def settings_text(self) -> str:
        """The settings that could name a variable or an option, as one string to search."""
        keys = ("env", "pass_env", "config_settings", "before_all", "before_build")
        return str([getattr(table, key) for table in self._tables for key in keys])

    @cached_property
    def _requires(self) -> list[Fact[str]]:
        if self._stage.has_own_requires:
            return []
        said = {_name_of(line) for table in self._tables for line in table.requires}
        needed = build_needs.undeclared_requirements(self.build.package)
        return [need for need in needed if _name_of(need.value) not in said]

    @cached_property
    def _numpy(self) -> Fact[None] | None:
        """A build without NumPy cannot be compiling the file that includes its headers."""
        declared = [str(fact.value) for fact in self.build.package.build_requires]
        lines = (
            *declared,
            *self._stage.settings.requires,
            *(need.value for need in self._requires),
        )
        has_numpy = any(_name_of(line).endswith("numpy") for line in lines)
        said = (table.dependencies for table in self._tables if "dependencies" in table.said())
        is_settled = any(not lines or "numpy" in str(lines).lower() for lines in said)
        return self.build.undeclared_numpy if has_numpy and not is_settled else None

    @cached_property
    def _rust(self) -> Fact[str] | None:
        packages = [re.split(r"\W", name)[0] for table in self._tables for name in table.packages]
        has_own = "rust" in packages or re.search("rustup|cargo", self.settings_text)
        has_image = any(table.image for table in self._tables)
        return None if has_own or has_image else build_needs.rust(self.build.package)


def distinct_guesses(by_job: Sequence[Guesses]) -> list[Guess]:
    """List the guesses of one stage's jobs, each once."""
    shared = {id(guesses): guesses for guesses in by_job}.values()
    keyed = [{_identity(guess): guess for guess in guesses} for guesses in shared]
    distinct = {key: guess for guesses in reversed(keyed) for key, guess in guesses.items()}
    order = dict.fromkeys(key for guesses in keyed for key in guesses)
    marked = (
        replace(distinct[key], for_every_job=all(key in guesses for guesses in keyed))
        for key in order
    )
    return sorted(marked, key=lambda guess: _PRINTING_ORDER.index(next(iter(guess.settings))))


def _identity(guess: Guess) -> object:
    return guess.file, guess.line, repr(guess.settings)


def _name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)
