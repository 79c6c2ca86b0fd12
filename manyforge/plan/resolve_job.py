"""From a draft to a job: defaults applied, placeholders filled in, the impossible refused."""

import posixpath
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.cross import cross_refusal
from manyforge.accelerators.cuda.libraries import OLDEST_ON_PYPI, with_implied
from manyforge.errors import UsageError
from manyforge.frameworks import TORCH, frameworks_in, frameworks_named, torch_builds
from manyforge.model.accelerator import Accelerator
from manyforge.model.cell import Cell
from manyforge.model.expected import CudaRuntime
from manyforge.model.image import ImageSpec
from manyforge.model.job import (
    MENDED,
    PROJECT_FOLDER,
    BuildSpec,
    Job,
    Tests,
    ValidationSpec,
    WheelSpec,
)
from manyforge.model.versions import numbers, with_usual_pythons
from manyforge.plan import windows
from manyforge.plan.context import PlanContext
from manyforge.plan.drafts import Draft
from manyforge.plan.placeholders import NAMES, fill
from manyforge.plan.stored_job import StoredJob, filled_from
from manyforge.settings.fields import image_name, requirement
from manyforge.settings.model import Stage

TORCH_LABEL = "pt{torch}{cuda}"


def resolve_job(
    draft: Draft, needs: tuple[Draft, ...], context: PlanContext, *, discovered: bool
) -> Job:
    """Fields that are not named here are copied from the stored job or the settings by name."""
    settings = draft.settings
    if draft.cell.platform.is_windows:
        settings = windows.settings_for(draft)
    resolver = _Resolver(draft.id, draft.cell, settings, context, discovered)
    served = {
        python: overridden
        for python, overridden in draft.served.items()
        if all(need.serves(python) for need in needs)
    }
    stored = resolver.stored(tuple(need.id for need in needs), tuple(served))
    return filled_from(
        Job,
        settings,
        id=stored.id,
        needs=stored.needs,
        stored=stored,
        build=resolver.build(stored),
        checks=stored.checks,
        validation=resolver.validation(stored, served),
    )


@dataclass(frozen=True)
class _Resolver:
    """Makes each part of one job from its cell's settings."""

    id: str
    cell: Cell
    settings: Stage
    context: PlanContext
    discovered: bool

    def stored(self, needs: tuple[str, ...], pythons: tuple[str, ...]) -> StoredJob:
        settings, cell, accelerator = self.settings, self.cell, self.cell.accelerator
        image, toolkit = self._image, self._toolkit
        # Only torch's builder is known to turn CUDA sources into HIP sources.
        takes_cuda = accelerator.key == "cuda" or (accelerator.key == "rocm" and bool(cell.torch))
        runtime_base = image.base if toolkit.runs_in_its_base else None
        return filled_from(
            StoredJob,
            settings,
            id=self.id,
            stage=cell.stage,
            platform=cell.platform.tag,
            python=cell.python,
            cuda=accelerator.version,
            torch=cell.torch,
            needs=needs,
            pythons=pythons,
            tag=settings.tag if settings.build == "wheel" else None,
            toolkit=toolkit.version if toolkit.uses_gpu else None,
            torch_index=self._torch_index(),
            cuda_libs=image.cuda_libs,
            gpu_archs=self._gpu_archs,
            gpu_archs_promised=bool(
                accelerator.own_targets(settings.gpu_archs) and self._gpu_archs
            ),
            cuda_runtime=self._cuda_runtime(),
            has_cuda_sources=takes_cuda and self.context.compiles_kernels(settings.path),
            torch_is_guessed=self._torch_is_guessed,
            frameworks=self._frameworks,
            local_version=self._label(),
            max_size=self._setting("max_size"),
            runtime_bases={accelerator.version: runtime_base} if runtime_base else {},
        )

    def build(self, stored: StoredJob) -> BuildSpec:
        settings, stage, toolkit = self.settings, self.cell.stage, self._toolkit
        version_file = settings.version_file and self.context.version_file(stage, settings)
        wheel = filled_from(
            WheelSpec,
            stored,
            settings,
            runtime_is_default=not settings.cuda_runtime,
            dependencies=tuple(map(self._dependency, settings.dependencies)),
            is_needed=self.context.is_needed(stage),
            leave_unmended=tuple(name for name in MENDED if name in settings.ignore_checks),
        )
        return filled_from(
            BuildSpec,
            stored,
            settings,
            image=self._image,
            kind=settings.build,
            compress=isinstance(toolkit, Cuda) and toolkit.compresses(settings.compress),
            env=self._env(settings, self._project),
            before_all=self._script(settings.before_all),
            before_build=self._script(settings.before_build),
            version_file=version_file or None,
            wheel=wheel,
        )

    def validation(self, stored: StoredJob, served: dict[str, Stage]) -> ValidationSpec:
        """`served` has the settings of each Python, which an override may change."""
        settings = self.settings
        return replace(
            stored.validation,
            pythons=stored.pythons,
            built_with=settings.requires,
            pass_env=settings.pass_env,
            timeout=settings.timeout,
            tests=self._tests(settings),
            other_tests={
                python: self._tests(overridden)
                for python, overridden in served.items()
                if overridden is not settings
            },
        )

    def _setting(self, name: str) -> Any:
        """Return a key's value, where the accelerator may change its default."""
        defaults = {} if name in self.settings.model_fields_set else self.cell.accelerator.defaults
        return defaults.get(name, getattr(self.settings, name))

    def _refusal(self, cause: str, next_step: str) -> UsageError:
        return UsageError(f"job {self.id}: {cause}", next_step=next_step)

    @property
    def _torch_is_guessed(self) -> bool:
        """`torch-stable-abi` says what the wheel requires, whoever chose the torch."""
        guessed = self.context.guesses(self.cell.stage).torch is not None
        return guessed and not self.settings.torch_stable_abi

    def _dependency(self, template: str) -> str:
        try:
            return requirement(self._filled("dependencies", template))
        except ValueError as error:
            raise self._refusal(f"dependencies: {error}", "correct `dependencies`") from None

    @cached_property
    def _toolkit(self) -> Accelerator:
        try:
            return self.cell.accelerator.toolkit(self.settings.toolkit)
        except UsageError as error:
            raise self._refusal(error.cause, error.next_step) from None

    @cached_property
    def _gpu_archs(self) -> tuple[str, ...]:
        toolkit, cell = self._toolkit, self.cell
        try:
            return toolkit.targets(
                self.settings.gpu_archs, cell=cell.accelerator, torch=bool(cell.torch)
            )
        except UsageError as error:
            raise self._refusal(error.cause, error.next_step) from None

    @cached_property
    def _frameworks(self) -> tuple[str, ...]:
        required = frameworks_in(self.settings.requires)
        named = required if self.discovered or self.settings.build == "wheel" else ()
        return tuple(dict.fromkeys(("torch", *named))) if self.cell.torch else named

    @cached_property
    def _image(self) -> ImageSpec:
        settings, toolkit, python = self.settings, self._toolkit, self.cell.python
        if settings.gcc and (refusal := toolkit.gcc_refusal(settings.gcc)):
            remedy = f"lower `gcc`, or leave it out to get GCC {toolkit.default_gcc}"
            raise self._refusal(refusal, remedy)
        is_windows = self.cell.platform.is_windows
        named = None if is_windows else toolkit.vendor_image
        vendors = named and posixpath.join(settings.image_mirror, named)
        try:
            base = image_name(self._filled("image", settings.image)) or vendors
        except ValueError as error:
            raise self._refusal(f"image: {error}", "correct `image`") from None
        arch = self.cell.platform.arch
        spec = ImageSpec(
            kind="build",
            platform=self.cell.platform,
            pythons=(python,)
            if settings.image or is_windows
            else with_usual_pythons((python,), arch),
            toolkit=toolkit,
            cuda_libs=self._cuda_libs() if isinstance(toolkit, Cuda) else (),
            packages=tuple(sorted(settings.packages)),
            gcc=settings.gcc or None,
            base=base,
            for_torch=bool(base) and "torch" in self._frameworks,
            cross=settings.cross if arch == "aarch64" else None,
        )
        if spec.cross and (refusal := cross_refusal(spec)):
            raise self._refusal(refusal, "drop `cross`, and build on Arm or with emulation")
        return spec

    def _cuda_libs(self) -> tuple[str, ...]:
        settings, build = self.settings, self.context.project.build_of(self.settings.path)
        compiles = settings.build == "wheel" or settings.test_sdist or self.cell.torch
        frameworks = frameworks_named(self._frameworks if compiles else ())
        implied = [name for framework in frameworks for name in framework.cuda_libs]
        if TORCH in frameworks and build.finds_torch_with_cmake:
            implied.append("nvrtc")
            if self.cell.torch and numbers(self.cell.torch) < (2, 10):
                implied.append("nvtx")
        return with_implied(settings.cuda_libs, implied)

    def _cuda_runtime(self) -> CudaRuntime:
        chosen = self.settings.cuda_runtime
        if chosen == "torch" and "torch" not in self._frameworks and self.settings.build == "wheel":
            raise self._refusal(
                'cuda-runtime is "torch", but the stage does not build against torch',
                "set `torch`, or choose system, pip or bundle",
            )
        return chosen or self._usual_runtime()

    def _usual_runtime(self) -> CudaRuntime:
        guesses, accelerator = self.context.guesses(self.cell.stage), self.cell.accelerator
        # A guessed torch may be only a tool of the build.
        if self.cell.torch and (guesses.torch is None or guesses.build.includes_torch):
            return "torch"
        is_packaged = isinstance(accelerator, Cuda) and accelerator.major >= OLDEST_ON_PYPI
        has_wheel = self.settings.build == "wheel" or self.settings.test_sdist
        return (
            "pip" if is_packaged and has_wheel and not self.cell.platform.is_windows else "system"
        )

    def _tests(self, settings: Stage) -> Tests:
        grouped = self.context.project.group_requirements(settings.path, settings.test_groups)
        return Tests(
            command="\n".join(filter(None, map(str.strip, settings.test))) or None,
            requires=tuple(dict.fromkeys(settings.test_requires + grouped)),
            extras=settings.test_extras,
            packages=settings.test_packages,
            with_sets=settings.test_with,
            env=self._env(settings, project="{project}"),
        )

    @property
    def _project(self) -> str:
        """Windows has no fixed folder for it, so there the build fills it in."""
        return "{project}" if self.cell.platform.is_windows else PROJECT_FOLDER

    def _env(self, settings: Stage, project: str) -> dict[str, str]:
        return {
            name: fill(value, self.cell, self._gpu_archs, shell=False, project=project)
            for name, value in settings.env.items()
        }

    def _script(self, lines: tuple[str, ...]) -> tuple[str, ...]:
        cell, has_bash = self.cell, not self.cell.platform.is_windows
        return tuple(
            fill(line, cell, self._gpu_archs, shell=has_bash, project=self._project)
            for line in lines
        )

    def _torch_index(self) -> str | None:
        if self.cell.torch is None:
            return None
        guessed = self.context.guesses(self.cell.stage).torch is not None
        if guessed and not (self.cell.accelerator.uses_gpu or self.settings.torch_index):
            return None  # as when the project's own requirement brings it
        usual, named = torch_builds.torch_index_for(self.cell), self.settings.torch_index
        # What PyPI has of a torch newer than the table is a guess, which a named index overrules.
        if named and (usual or torch_builds.is_newer_than_table(self.cell.torch)):
            label = torch_builds.label_for(self.cell)
            return self._filled("torch-index", re.sub(r"\{(cuda|accelerator)\}", label, named))
        return usual

    def _filled(self, key: str, template: str) -> str:
        """Fill in the placeholders of a key that allows no other braces."""
        for name in re.findall(r"\{([^{}]*)\}", template):
            if name not in NAMES:
                known = ", ".join(f"{{{placeholder}}}" for placeholder in NAMES)
                raise self._refusal(
                    f'{key}: "{{{name}}}" is no placeholder', f"choose from {known}"
                )
            if name.startswith("torch") and self.cell.torch is None:
                raise self._refusal(
                    f'{key} uses "{{{name}}}", but the stage has no `torch`',
                    f"set `{key}` in the table of the stage that has one",
                )
        return fill(template, self.cell, self._gpu_archs, shell=False)

    def _label(self) -> str:
        if self.settings.build == "sdist":
            return ""  # one serves every cell
        said = "local_version" in self.settings.model_fields_set
        usual = TORCH_LABEL if self.cell.torch else "{cuda}" * self.settings.wheel_variants
        usual = usual or str(self._setting("local_version")).replace("{accelerator}", "{cuda}")
        if self.settings.combine:
            if self.settings.wheel_variants:
                raise self._refusal(
                    "`combine` leaves no variants to write", "drop `wheel-variants`"
                )
            usual = usual.removesuffix("{cuda}")
        template = self.settings.local_version if said else usual
        if self.settings.wheel_variants and re.search(r"\{cuda_\w+\}", template):
            raise self._refusal(
                f'with wheel-variants, local-version "{template}" would give each CUDA a version '
                "of its own, so that the installer has nothing to choose from",
                "name CUDA in it as {cuda}",
            )
        filled = self._filled("local-version", template).strip().removeprefix("+")
        parts = re.split(r"[._;-]", filled.lower()) if filled else []
        if not all(re.fullmatch(r"[a-z0-9]{1,100}", part) for part in parts):
            raise self._refusal(
                f'local-version "{template}" does not give a label that a version may have',
                'use letters, digits and single dots, as in "{cuda}.nightly"',
            )
        return ".".join(str(int(part)) if part.isdigit() else part for part in parts)
