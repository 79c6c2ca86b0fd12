"""What a container is told to build, and what it reports back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from manyforge.model.build_checks import Observed
from manyforge.model.job import BuildSpec
from manyforge.model.results import CompileStats, Failure

# Names in the sandbox's work folder.
OUTPUT_FOLDER = "out"
ENVIRONMENT_FOLDER = "env"
OBJECTS_IN = "objects-in.tar"
# A log line that starts so names the step that begins.
STEP_MARK = "==> manyforge: "
# These may follow a line that the build has not ended yet.
NOTICE_MARK = "==> manyforge notes: "
WAIT_MARK = "==> manyforge is: "  # what the step waits for, and then `AT_WORK`
AT_WORK = "at work again"
# These are followed by JSON, and are for the client alone.
COMPILED_MARK = "==> manyforge compiled: "  # a unit, with its seconds and peak memory
ENTRY_MARK = "==> manyforge stored: "  # the name of an entry that the build made or used
PROGRESS_MARK = "==> manyforge has done: "  # a `CompileProgress`


@dataclass(frozen=True, kw_only=True)
class Budget:
    """A job's share of the machine."""

    compilers: int  # on the whole machine at once; the shims see to it
    parallel: int  # what the build tools may start; the extra ones wait in the shims
    frugal: bool = False  # memory is short


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    epoch: int
    namespace: str = ""  # if set, only objects made in it are reused, and indexes are read anew
    verify_sharing: bool = False
    via_sdist: bool = False  # build a wheel from the stage's sdist alone
    export_objects: bool = False
    slice: str = ""  # as "2/4", or "1-3/8" for several shares; the build then gives no file
    costs: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # as in the shims' config


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    """Travels as a pickle, inwards only. Paths are text, whose pickles suit every Python."""

    name: str  # the job's id
    spec: BuildSpec
    options: BuildOptions
    budget: Budget
    work: str
    project: str
    caches: str
    python: str
    uv: str
    driver_stub: str | None
    needed_wheels: tuple[str, ...]

    @property
    def is_windows(self) -> bool:
        return self.spec.cell.platform.is_windows

    @property
    def environment(self) -> Path:
        return Path(self.work, ENVIRONMENT_FOLDER)

    @property
    def interpreter(self) -> Path:
        return self.environment / ("Scripts/python.exe" if self.is_windows else "bin/python")

    @property
    def site_packages(self) -> Path:
        library = "Lib" if self.is_windows else f"lib/python{self.spec.cell.python}"
        return self.environment / library / "site-packages"


@dataclass(frozen=True, kw_only=True)
class BuildOutcome:
    """Travels as JSON: what comes out of a container is not trusted."""

    files: tuple[str, ...] = ()  # in OUTPUT_FOLDER
    failure: Failure | None = None
    compiler_killed: bool = False
    compiler_retried: bool = False  # the shims have dealt with a kill, so the job need not
    asked_for_gpu: bool = False  # and was told of pretended ones
    objects_fit: bool = False  # the object cache is known to be within its size
    warnings: tuple[str, ...] = ()
    compiles: CompileStats = CompileStats()  # noqa: RUF009
    observed: Observed = field(default_factory=Observed)
    interventions: Mapping[str, str] = field(default_factory=dict)
    tools: Mapping[str, str] = field(default_factory=dict)
    requirements: Mapping[str, str] = field(default_factory=dict)
