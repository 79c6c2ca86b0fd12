"""What a stage takes from its project's files. A guess fills in only what is unsaid."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.model.cell import Cell
from manyforge.model.platform import Platform
from manyforge.model.versions import numbers
from manyforge.plan.stages import ResolvedStage
from manyforge.plan.torch_choice import Point, TorchChoice, is_left_to_us
from manyforge.project import build_needs, switches
from manyforge.project.build import Build
from manyforge.project.fact import Fact
from manyforge.project.tags import DeclaredTag
from manyforge.settings.model import KEYS_OF_TRIALS, Settings, Stage
from manyforge.wheels.requirements import requirements_on

_NOT_OF_BUILDS = {*KEYS_OF_TRIALS, "override"}


class StageGuesses:
    def __init__(
        self,
        stage: ResolvedStage,
        flags: Settings,
        build: Build,
        *,
        default_pythons: Sequence[str],
        refused: Collection[str],
        cuda: str | None,
    ) -> None:
        """The project rules out the Pythons `refused`. `cuda` is the default, if that is fixed."""
        self._stage = stage
        self.build = build
        self._tables = (*stage.tables, flags)
        self._default_pythons = default_pythons
        self._refused = refused
        self._cuda = cuda
        self._refined: dict[object, Stage] = {}
        # With several folders, one folder's facts would be wrong for the others.
        self.has_one_folder = not any("path" in one.said() for one in stage.settings.override)

    def says(self, *keys: str) -> bool:
        return any(table.model_fields_set.intersection(keys) for table in self._tables)

    @cached_property
    def settings_text(self) -> str:
        keys = ("env", "pass_env", "config_settings", "before_all", "before_build")
        return str([getattr(table, key) for table in self._tables for key in keys])

    @cached_property
    def torch(self) -> TorchChoice | None:
        stage, settings = self._stage, self._stage.settings
        if stage.discovered or settings.build != "wheel" or not self.has_one_folder:
            return None
        if stage.axes["torch"] or "torch" in settings.said() or not self.build.use_of_torch:
            return None
        declared = [one.value for one in self.build.torch_requirements]
        if any(re.match(r"torch\b(?![-_.])", line) for line in settings.dependencies):
            declared = [
                one.value for one in self.build.package.build_requires if one.value in declared
            ]
        if not is_left_to_us(stage.tables, declared):
            return None
        required = [*declared, *requirements_on("torch", settings.requires)]
        states_pythons = self.build.package.requires_python.value and not stage.axes["python"]
        welcome = self._points(stage.axes, self._default_pythons if states_pythons else ())
        choice = TorchChoice(required, self._tables, list(self._wishes()), welcome)
        # One wheel for several Pythons cannot have a torch for each.
        return None if settings.tag and choice.usual is None else choice

    def _wishes(self) -> Iterator[list[Point]]:
        """A part of the matrix gets the torch that the whole would, so that the wheels agree."""
        axes, written = self._stage.axes, self._stage.written_axes
        whole = {
            key: written[key] if {*axes[key]} <= {*written[key]} else axes[key] for key in axes
        }
        for matrix in (whole, axes):
            if named := matrix["python"]:
                yield self._points(matrix, [one for one in named if one not in self._refused])
            else:  # of the default Pythons, one is enough
                yield from (self._points(matrix, [one]) for one in reversed(self._default_pythons))

    def _points(self, axes: Mapping[str, Sequence[str]], pythons: Sequence[str]) -> list[Point]:
        platforms = map(Platform.of_tag, axes["platform"])
        return [Point(*one) for one in product(platforms, axes["cuda"] or (self._cuda,), pythons)]

    def torch_and_cuda(self, point: Point, *, named: bool) -> tuple[str | None, str | None]:
        """A cell that the user did not name goes with the usual torch, or is left out."""
        if self.torch is None:
            return None, point.cuda
        point = replace(point, cuda=point.cuda or self._cuda)
        usual = self.torch.usual
        may_differ = named and not self._stage.settings.tag
        torch = self.torch.for_point(point) if may_differ or not usual else usual
        if torch or point.cuda:
            return torch, point.cuda
        return self.torch.for_point(replace(point, cuda=DEFAULT_CUDA)), DEFAULT_CUDA

    @cached_property
    def requires(self) -> list[Fact[str]]:
        if self._stage.has_own_requires:
            return []
        said = {_name_of(line) for table in self._tables for line in table.requires}
        needed = build_needs.undeclared_requirements(self.build.package)
        return [one for one in needed if _name_of(one.value) not in said]

    @cached_property
    def numpy(self) -> Fact[None] | None:
        """Only if the build has NumPy, or else it cannot be compiling that file."""
        declared = [str(one.value) for one in self.build.package.build_requires]
        lines = (*declared, *self._stage.settings.requires, *(one.value for one in self.requires))
        has_numpy = any(_name_of(line).endswith("numpy") for line in lines)
        said = (one.dependencies for one in self._tables if "dependencies" in one.said())
        is_settled = any(not lines or "numpy" in str(lines).lower() for lines in said)
        return self.build.undeclared_numpy if has_numpy and not is_settled else None

    @cached_property
    def rust(self) -> Fact[str] | None:
        packages = [re.split(r"\W", name)[0] for table in self._tables for name in table.packages]
        has_own = "rust" in packages or re.search("rustup|cargo", self.settings_text)
        based = any(table.image for table in self._tables)
        return None if has_own or based else build_needs.rust(self.build.package)

    @cached_property
    def variables(self) -> list[Fact[switches.Variable]]:
        return [found for found in self._switches if found.value.is_known]

    @cached_property
    def doubtful_variables(self) -> list[Fact[switches.Variable]]:
        return [found for found in self._switches if not found.value.is_known]

    @cached_property
    def _switches(self) -> list[Fact[switches.Variable]]:
        found = switches.forcing_variables(self.build.package)
        # Whoever ignores that check is content with a wheel that has no GPU code.
        wants_kernels = not any("device-code" in table.ignore_checks for table in self._tables)
        unsaid = (one for one in found if one.value.name not in self.settings_text)
        return [one for one in unsaid if wants_kernels or not one.value.is_for_cuda]

    @cached_property
    def tag(self) -> Fact[DeclaredTag] | None:
        """None where the settings would make the builds for two Pythons differ."""
        stage = self._stage
        said = (table.said().items() for table in self._tables)
        built_with = [value for keys in said for key, value in keys if key not in _NOT_OF_BUILDS]
        by_python = (
            one.said().keys() - KEYS_OF_TRIALS for one in stage.settings.override if one.when.python
        )
        if "{python}" in str(built_with) or any(keys != {"when"} for keys in by_python):
            return None
        is_ours = self.has_one_folder and not (self.says("tag") or stage.needs)
        return self.build.tag if is_ours else None

    def _tag_for(self, cell: Cell) -> str | None:
        if self.tag is None or (self.torch and cell.torch != self.torch.usual):
            return None
        declared = self.tag.value
        if declared.tag == "abi3" and cell.python.endswith("t"):
            return None
        is_too_old = numbers(cell.python) < numbers(declared.oldest_python) or (
            numbers(cell.torch or "") < numbers(declared.oldest_torch)
        )
        return None if is_too_old else declared.tag

    def refined(self, settings: Stage, cell: Cell) -> Stage:
        """Cells that get the same guesses share one object."""
        if not self.has_one_folder:
            return settings
        variables = (one.value for one in self.variables)
        uses_gpu = cell.accelerator.uses_gpu
        changes: dict[str, Any] = {
            "requires": tuple(one.value for one in self.requires),
            "dependencies": ("numpy",) if self.numpy else (),
            "packages": (self.rust.value,) if self.rust else (),
            "env": {one.name: one.value for one in variables if uses_gpu or not one.is_for_cuda},
            "tag": self._tag_for(cell) if settings.build == "wheel" else None,
        }
        if self.torch and cell.torch is None:
            point = Point(cell.platform, cell.accelerator.version, cell.python)
            changes["requires"] += (self.torch.stand_in(point),)
        changes["requires"] += build_needs.for_old_torch(self.build.package, cell.torch)
        changes = {key: value for key, value in changes.items() if value}
        if self.torch and "local_version" not in settings.said():
            usual = "" if settings.combine else cell.accelerator.defaults.get("local_version", "")
            changes["local_version"] = usual
        key = (id(settings), repr(changes))
        if changes and key not in self._refined:
            self._refined[key] = settings.refined(changes)
        return self._refined.get(key, settings)


def _name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)
