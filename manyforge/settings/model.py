"""The settings, key by key. `model_fields_set` tells what was said from what is a default."""

import difflib
import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic.json_schema import GenerateJsonSchema

from manyforge.model.expected import DEFAULT_MAX_SIZE
from manyforge.settings import fields

ADDING_UP = ("env", "pass_env", "requires", "packages", "repair_exclude", "dependencies")
# Each Python's trial takes these from its own cell.
KEYS_OF_TRIALS = frozenset(
    ("test", "test_requires", "test_extras", "test_groups", "test_packages", "test_with")
)
MOST_RULES = 1000

# What other tools call our keys, where the spelling alone would not lead there.
_OTHER_NAMES = {
    "environment": "env",
    "environment-pass": "pass-env",
    "test-command": "test",
    "pytorch": "torch",
    "archs": "gpu-archs",
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        return fields.one_or_list(super().tuple_schema(schema)["items"])


def key_of(field_name: str) -> str:
    return field_name.replace("_", "-")


def key(description: str, default: object = ()) -> Any:
    return Field(default_factory=lambda: default, description=description)


class Table(BaseModel):
    """A TOML table whose keys may have any letter case, and underscores for hyphens."""

    model_config = ConfigDict(
        strict=True, frozen=True, extra="forbid", alias_generator=key_of, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _clean_keys(cls, table: object) -> object:
        if not isinstance(table, dict):
            raise ValueError(f'expected a table of keys, not "{table}"')
        known = [key_of(name) for name in cls.model_fields]
        written: dict[str, str] = {}
        for name in table:
            clean = key_of(name.strip().lower())
            if clean not in known:
                raise ValueError(_unknown_key(name, clean, known))
            if written.setdefault(clean, name) != name:
                raise ValueError(f'"{written[clean]}" and "{name}" are the same key; keep one')
        return {clean: table[name] for clean, name in written.items()}

    def said(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


def _unknown_key(name: str, clean: str, known: list[str]) -> str:
    if clean in map(key_of, Settings.model_fields):
        return f'"{name}" cannot be set in this table; move it above the table\'s header'
    if clean in ("tool", "manyforge"):
        return f'in manyforge.toml the settings stand at the top: take out the header with "{name}"'
    nearest = difflib.get_close_matches(_OTHER_NAMES.get(clean, clean[:100]), known, n=1)
    return f'unknown key "{name}"' + (f'; did you mean "{nearest[0]}"?' if nearest else "")


_AS_TUPLE = BeforeValidator(lambda tables: tuple(fields.as_list(tables)))
_FEW = Field(max_length=MOST_RULES)


class WithAccelerators(Table):
    """`cuda`, `rocm` and `xpu` are one axis. Once a table is read, `cuda` has all its values."""

    rocm: fields.Rocms = key("Axis: ROCm versions, as 6.3. Their cells stand beside those of cuda.")
    xpu: fields.Xpus = key("Axis: oneAPI versions, as 2025.3, for cells with Intel's GPUs.")

    @model_validator(mode="after")
    def _one_axis(self) -> Self:
        if not (self.rocm or self.xpu):
            return self
        joined = (*self.said().get("cuda", ()), *self.rocm, *self.xpu)
        return self.model_copy(update={"cuda": joined, "rocm": (), "xpu": ()})


class Selector(WithAccelerators):
    """Some cells: those that have one of the values given for each key."""

    stage: fields.StageNames = key("Stages.")
    platform: fields.Platforms = key("Platform tags.")
    python: fields.SomePythons = key("Interpreters, or a range of them.")
    cuda: fields.Cudas = key("CUDA versions, or cpu.")
    torch: fields.Torches = key("torch versions; 2.5 stands for every 2.5.x.")

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not any(self.said().values()):
            raise ValueError('is empty: name some cells, as in { python = "3.9" }')
        return self


class TorchBuild(WithAccelerators):
    """Builds of torch that the shipped table lacks."""

    torch: fields.Torches = Field(description="torch versions; 2.5 stands for every 2.5.x.")
    cuda: fields.Cudas = key("CUDA versions, or cpu.")
    python: fields.Pythons = key("Interpreters, if they are not the usual ones of that torch.")

    @model_validator(mode="after")
    def _is_for_something(self) -> Self:
        if not self.cuda:
            raise ValueError("cuda: is missing, and so are `rocm` and `xpu`")
        return self


class Options(Table):
    """The keys that can differ from cell to cell."""

    path: fields.Folder = key("The folder to build.", ".")
    tag: fields.Tag = key("Build once for all Pythons, with this tag.", None)
    needs: fields.StageNames = key("Stages whose wheels are installed for the build and the test.")
    include: fields.Paths = key("Files that git ignores but the build needs.")

    toolkit: fields.Toolkit = key("The toolkit to compile with, if not the cell's CUDA.", "")
    nearest_cuda: fields.Switch = key("Pair each cuda with the nearest build of torch.", False)
    gcc: fields.Gcc = key("The GCC version.", "")
    cuda_libs: fields.CudaLibraries = key("CUDA libraries for the image, as cublas or cudnn=8.")
    packages: fields.Packages = key("More conda-forge packages for the build image.")
    image: fields.ImageName = key("A base image whose glibc is no newer than the platform's.", "")
    image_mirror: fields.ImageName = key("A mirror of Docker Hub, for vendors' images.", "")
    cross: fields.MaybeSwitch = key("Whether Arm is built for with cross-compilers.", None)

    requires: fields.Requirements = key("More build requirements.")
    torch_index: fields.IndexUrl = key("The index of torch builds that PyPI lacks.", "")
    config_settings: fields.ConfigSettings = key("Settings for the build back end.", {})
    env: fields.Environment = key("Variables to set in the build.", {})
    pass_env: fields.Variables = key("Host variables to hand in; masked in logs.")
    before_all: fields.ShellLines = key("Shell lines, run in every job ahead of before-build.")
    before_build: fields.ShellLines = key("Shell lines, run just before the build.")
    gpu_archs: fields.GpuArchs = key("GPU architectures to build for and to check, as 9.0+PTX.")
    force_gpu_archs: fields.Switch = key("Whether gpu-archs replaces the project's own.", False)
    pretend_gpu: fields.Switch = key("Whether a build that asks is told of GPUs.", True)
    share_objects: fields.Switch = key("Whether jobs may reuse each other's objects.", True)
    lean_headers: fields.MaybeSwitch = key(
        "Leave out more of torch's headers than is known to be safe, or with false, nothing.", None
    )
    compress: fields.MaybeSwitch = key("Compress device code; the default from CUDA 13.", None)
    strip: fields.Switch = key("Move debug sections and line tables out of the wheel.", False)
    timeout: fields.Duration = key("A job's time limit, as 90m.", None)
    slices: fields.Slices = key("How many CI runners compile a job side by side.", 1)

    local_version: fields.Text = key("The version's label, as {cuda}; empty for none.", "")
    wheel_variants: fields.Switch = key("Also write each wheel as a variant wheel.", False)
    version_file: fields.File = key("A file whose __version__ gets the label too.", "")
    dependencies: fields.Dependencies = key("Requirements to add to the wheel, or to replace.")
    cuda_runtime: fields.Runtime = key("Where the wheel finds CUDA's libraries.", None)
    repair_exclude: fields.Sonames = key("More libraries to leave out of the repair.")
    torch_stable_abi: fields.Switch = key("The wheel uses only torch's stable ABI.", False)
    sbom: fields.Switch = key("List what was bundled or linked statically, in the wheel.", False)

    max_size: fields.Size = key("The largest wheel allowed, as 850MB.", DEFAULT_MAX_SIZE)
    pypi: fields.Switch = key("The files are bound for PyPI, so its rules are errors.", False)
    ignore_checks: fields.CheckNames = key("Checks whose findings are ignored.")
    test: fields.ShellLines = key("The test command, run against the installed wheel.")
    test_requires: fields.Requirements = key("The test's requirements, from PyPI.")
    test_extras: fields.Names = key("The wheel's extras to install for the test.")
    test_groups: fields.Names = key("Dependency groups to install for the test.")
    test_packages: fields.Packages = key("The test's requirements, from conda-forge.")
    test_with: fields.RequirementSets = key("Sets of requirements to repeat the test under.")
    test_sdist: fields.Switch = key("Also build and test a wheel from the sdist alone.", False)

    def refined(self, changes: dict[str, Any]) -> Self:
        """Return a copy with `changes` applied: most keys replace, and a few add up."""
        update = dict(changes)
        for name in changes.keys() & ADDING_UP:
            ours, theirs = getattr(self, name), changes[name]
            update[name] = ours | theirs if name == "env" else tuple(dict.fromkeys(ours + theirs))
        return self.model_copy(update=update)


class Override(Options):
    """Keys that change in some cells."""

    when: Selector = Field(description="The cells to change.")


class Stage(WithAccelerators, Options):
    """One thing to build from one folder."""

    platform: fields.Platforms = key("Axis: platform tags.")
    python: fields.Pythons = key(
        "Axis: interpreters, as 3.10, cp310 or 3.14t, or a range as >=3.10."
    )
    cuda: fields.Cudas = key("Axis: CUDA versions, as 12.4, cu124 or cpu.")
    torch: fields.Torches = key("Axis: torch versions to build against, or a range as >=2.9.")
    build: fields.Build = key("What to build.", "wheel")
    combine: fields.Switch = key("Make one wheel of the wheels for all values of cuda.", False)
    exclude: Annotated[tuple[Selector, ...], _FEW, _AS_TUPLE] = key("Cells to drop.")
    override: Annotated[tuple[Override, ...], _FEW, _AS_TUPLE] = key("Cells to change.")
    extra_torch_builds: Annotated[tuple[TorchBuild, ...], _FEW, _AS_TUPLE] = key(
        "Pairs of torch and CUDA that the shipped table lacks."
    )


class Settings(Stage):
    """manyforge.toml, or [tool.manyforge] in pyproject.toml. Its keys are every stage's default."""

    stage: dict[str, Stage] = key("The stages, by name.", {})

    @field_validator("stage", mode="before")
    @classmethod
    def _clean_names(cls, stages: object) -> object:
        if not isinstance(stages, dict):
            raise ValueError("expected a table for each stage, with a header such as [stage.core]")
        written: dict[str, str] = {}
        for name in stages:
            if (first := written.setdefault(fields.stage_name(name), name)) != name:
                raise ValueError(f'"{first}" and "{name}" name the same stage; keep one')
        return {clean: stages[name] for clean, name in written.items()}


def schema_text() -> str:
    schema = Settings.model_json_schema(schema_generator=_Generator)
    document = {"$schema": _Generator.schema_dialect, **schema, "title": "manyforge settings"}
    return json.dumps(document, indent=2) + "\n"
