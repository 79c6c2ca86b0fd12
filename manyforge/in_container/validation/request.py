"""What the client asks of the validation programs in a sandbox. It travels as a pickle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from manyforge.model.accelerator import Accelerator
from manyforge.model.expected import CudaRuntime


@dataclass(frozen=True, kw_only=True)
class LibraryToLoad:
    path: str  # below site-packages
    module: str | None  # its dotted name, if Python can import it
    users: Sequence[str] = ()  # the wheel's libraries that link it, also through others


@dataclass(frozen=True, kw_only=True)
class TrialSetup:
    """One wheel on one Python."""

    python: str
    interpreter: str
    wheel: str
    needed: Sequence[str]  # wheels to install beside it
    has_requirements: bool  # any of these wheels declares some
    undeclared: Sequence[str]  # frameworks to install although none of them does
    modules: Mapping[str, str]  # what to import, and the file that must answer
    needed_modules: Sequence[str]
    libraries: Sequence[LibraryToLoad]
    own_names: Sequence[str]  # top-level names that tests must take from these wheels
    links_driver: bool
    test: str | None


@dataclass(frozen=True, kw_only=True)
class TrialRequest:
    setups: Sequence[TrialSetup]
    project: str
    downloads: str
    uv: str | None
    driver_stub: str | None
    isolated: bool
    gpu: str  # "auto", "require" or "off"
    accelerator: Accelerator
    cuda_runtime: CudaRuntime
    machine_has_libraries: bool  # CUDA's libraries are to come from the machine
    cuda_home: str | None  # where a runtime image has them
    torch: str | None
    torch_index: str | None
    frameworks: Sequence[str]
    test_requires: Sequence[str]
    test_extras: Sequence[str]
    test_with: Sequence[Sequence[str]]
    test_env: Mapping[str, str]
    index_url: str | None = None
    extra_index_urls: Sequence[str] = ()
    outer_packages: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by Python


@dataclass(frozen=True, kw_only=True)
class DownloadRequest:
    """A release to download for one Python."""

    interpreter: str
    requirements: Sequence[str]
    pre: bool
    index_url: str | None
    extra_index_urls: Sequence[str]
    downloads: str
