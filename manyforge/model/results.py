"""What the steps of a run hand on: artifacts, findings, trials and a job's result."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Literal, TypeVar

from manyforge.model.build_checks import Observed
from manyforge.model.job import Job

Status = Literal["built", "cached", "excluded", "failed", "blocked", "cancelled", "sliced"]
# In a timeline: before a job starts, and between its build and its validation.
WAITING, QUEUED = "waiting", "queued"
_LARGEST_KEPT = 5
_Amount = TypeVar("_Amount", int, float)


@dataclass(frozen=True, kw_only=True)
class Artifact:
    file: str
    sha256: str
    size: int


@dataclass(frozen=True, kw_only=True)
class Finding:
    check: str
    severity: Literal["error", "warning"]
    path: str  # the member concerned; empty for the archive as a whole
    message: str

    @property
    def with_path(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


@dataclass(frozen=True, kw_only=True)
class MemberSize:
    path: str
    size: int  # as installed
    device_code: Mapping[str, int] = field(default_factory=dict)  # bytes for "9.0" or "9.0 PTX"
    packed: int = 0  # in the archive
    line_tables: int = 0  # of `device_code`
    uncompressed: int = 0  # of `device_code`: machine code that nvcc could compress
    debug_sections: int = 0  # of the host's code


@dataclass(frozen=True, kw_only=True)
class DeviceCode:
    """The GPUs that one member has code for."""

    path: str
    gpu_archs: tuple[str, ...] = ()
    ptx_archs: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FileReport:
    """The outcome of the static checks of one file."""

    file: str
    gpu_archs: tuple[str, ...] = ()
    ptx_archs: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    largest: tuple[MemberSize, ...] = field(default=(), hash=False)
    gpu_members: tuple[DeviceCode, ...] = ()
    not_checked: tuple[str, ...] = ()  # checks that apply, but cannot read such a file

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One wheel, installed and tried in one fresh environment."""

    file: str
    python: str
    status: Literal["passed", "failed", "not run"]
    test_with: tuple[str, ...] = ()
    ran: tuple[str, ...] = ()  # such as "import mylib", "load 2 libraries", "test"
    on_gpu: bool = False
    versions: Mapping[str, str] = field(default_factory=dict)  # python, cuda, torch, cudnn, gpu
    system_libraries: tuple[str, ...] = ()  # what the user's machine must supply
    installed_size: int = 0
    reason: str = ""
    test: str | None = None  # a digest of the test command; empty without one, None if unknown


@dataclass(frozen=True, kw_only=True)
class CompileStats:
    """What became of a job's compiler calls."""

    compiled: int = 0
    cached: int = 0
    shared: int = 0  # taken from another interpreter's build
    same_text: int = 0  # cached or shared, and found by their preprocessed text
    reused_passes: int = 0  # compiled, with some device code from the cache
    shared_kernels: int = 0  # compiled, with the device code of another interpreter's build
    pruned: int = 0  # compiled, without what they cannot reach of torch's headers
    precompiled: int = 0  # only in the manifests of earlier releases
    passed_through: int = 0
    reasons: Mapping[str, int] = field(default_factory=dict)  # why objects were compiled
    slowest: Mapping[str, float] = field(default_factory=dict)  # seconds, by source file
    lean: int = 0  # compiled or reused with `lean-headers`
    not_lean: tuple[str, ...] = ()  # sources that failed so or pruned, and were compiled whole
    with_all_of_torch: int = 0  # compiled against the headers of all its operators
    left_to_other_slices: int = 0
    most_memory: Mapping[str, int] = field(default_factory=dict)  # peak bytes, by source file

    def __add__(self, other: "CompileStats") -> "CompileStats":
        counts = {
            name: count + getattr(other, name)
            for name, count in vars(self).items()
            if isinstance(count, int)
        }
        return CompileStats(
            **counts,
            reasons=dict(Counter(self.reasons) + Counter(other.reasons)),
            slowest=largest_of(Counter(self.slowest) | Counter(other.slowest)),
            most_memory=largest_of(Counter(self.most_memory) | Counter(other.most_memory)),
            not_lean=tuple(dict.fromkeys(self.not_lean + other.not_lean)),
        )


def largest_of(amounts: Mapping[str, _Amount]) -> dict[str, _Amount]:
    return dict(sorted(amounts.items(), key=itemgetter(1), reverse=True)[:_LARGEST_KEPT])


@dataclass(frozen=True, kw_only=True)
class CompileProgress:
    """How far a build's compiles are. The times are estimates for the machine that ran it."""

    done: int = 0
    known: int = 0
    seconds_left: float | None = None  # None: nothing has been compiled yet
    seconds_in_all: float = 0.0  # for all known compiles, from an empty cache
    peak_memory: int = 0  # bytes, of one compiler


@dataclass(frozen=True, kw_only=True)
class Provenance:
    commit: str | None = None
    source: str = ""  # digest of the source, uncommitted edits included
    files: str = ""  # digest of its files alone, without those that only `include` brings
    image: str = ""
    image_id: str = ""
    tools: Mapping[str, str] = field(default_factory=dict)
    requirements: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Failure:
    cause: str
    next_step: str = ""
    excerpt: str = ""  # the first real error in the log


@dataclass(frozen=True)
class Span:
    step: str
    start: float  # seconds since 1970
    seconds: float


@dataclass(frozen=True, kw_only=True)
class JobOutcome:
    """What became of a job. Its fields are stored in the manifest."""

    status: Status
    seconds: float = 0.0
    artifacts: tuple[Artifact, ...] = ()  # only what passed
    rejected: tuple[Artifact, ...] = ()  # in a manifest, named from the folder `rejected`
    debug_files: tuple[Artifact, ...] = ()  # of `strip`; named from the folder `debug`
    failure: Failure | None = None
    warnings: tuple[str, ...] = ()
    steps: Mapping[str, float] = field(default_factory=dict)  # seconds, in the order run
    timeline: tuple[Span, ...] = ()  # the same steps by the clock, with the waits
    saved_seconds: float = 0.0  # what the build of a cached job once took
    rebuild_reason: str = ""
    compiles: CompileStats = CompileStats()
    progress: CompileProgress = CompileProgress()  # as last seen, also of a job that was stopped
    interventions: Mapping[str, str] = field(default_factory=dict, hash=False)  # details, by name
    provenance: Provenance = Provenance()
    reports: tuple[FileReport, ...] = ()
    trials: tuple[Trial, ...] = ()  # empty: not validated

    @property
    def ok(self) -> bool:
        return self.status in ("built", "cached", "excluded")


@dataclass(frozen=True, kw_only=True)
class JobResult(JobOutcome):
    job: Job
    observed: Observed = field(default_factory=Observed)  # for the checks; it is not stored

    def with_failure(self, failure: Failure, status: Status = "failed") -> "JobResult":
        """Its files are then rejected."""
        files = self.rejected + self.artifacts
        return replace(self, status=status, artifacts=(), rejected=files, failure=failure)
