"""All that the other folders ask of a kind of GPU. Each kind has a folder in `accelerators`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from manyforge.model.image import BaseContents, ImageSpec, Layer

CPU = "cpu"
USUAL_GCC = "13"  # that of the default toolkit too, so that their images share its layer

# Runs a program in the build's environment. It gives the output, or None on failure.
Ask = Callable[[Sequence[str]], str | None]


@dataclass(frozen=True, kw_only=True)
class VendorLibrary:
    """A library of the toolkit, as the vendor's package on PyPI supplies it."""

    package: str
    versions: str  # those that hold the library, as ">=12.4,<13"
    folder: str  # where it is installed, seen from site-packages
    comes_with_torch: bool


class NoGpu(Exception):
    """Its text says why."""


class Accelerator(Protocol):
    """One version of a vendor's toolkit. The bodies below are those of having none."""

    @property
    def key(self) -> str:
        """The setting that names it."""
        return "cuda"

    @property
    def version(self) -> str:
        """The unique name in plans and manifests, such as `12.4` or `rocm6.3`."""
        return CPU

    @property
    def title(self) -> str:
        """The name in messages, such as `CUDA 12.4`."""
        return f"CUDA {CPU}"

    @property
    def label(self) -> str:
        """The name in ids, versions and image tags, such as `cu124`."""
        return CPU

    @property
    def uses_gpu(self) -> bool:
        return False

    # Planning. What the settings cannot have is a UsageError.

    def can_use(self, other: "Accelerator") -> bool:
        """Whether its wheels can be installed beside those built for `other`."""
        return self == other

    def toolkit(self, named: str) -> "Accelerator":
        """The version that compiles for it; `named` is the setting `toolkit`."""
        return self

    def own_targets(self, named: Sequence[str]) -> tuple[str, ...]:
        """Keep the entries of `gpu-archs` that belong to this vendor."""
        return tuple(named)

    def targets(self, named: Sequence[str], *, cell: "Accelerator", torch: bool) -> tuple[str, ...]:
        """The GPU architectures to compile for in a cell; `named` is the setting `gpu-archs`."""
        return ()

    def refusal(self, arch: str, settings: Mapping[str, object]) -> str | None:
        """Why it cannot be built for that processor, or with one of these keys."""
        return None

    @property
    def defaults(self) -> Mapping[str, object]:
        """The settings whose default is different in this accelerator's cells."""
        return {}

    @property
    def torch_label(self) -> str:
        """The label of torch's builds for this toolkit."""
        return self.label

    @property
    def default_gcc(self) -> str:
        return USUAL_GCC

    def gcc_refusal(self, gcc: str) -> str | None:
        """Why it does not work with that version of GCC."""
        return None

    def torch_takes_gcc(self, gcc: str) -> bool:
        """torch's extension builder has limits of its own."""
        return True

    @property
    def is_installable(self) -> bool:
        """Whether conda-forge has it. Any other must come with a base image."""
        return True

    @property
    def vendor_image(self) -> str | None:
        """The default base of a version that is not installable, as Docker Hub names it."""
        return None

    @property
    def runs_in_its_base(self) -> bool:
        """Whether validation, too, finds its libraries only in a base image."""
        return False

    def notices(self) -> Iterable[str]:
        return ()

    # Images

    @property
    def home(self) -> str | None:
        """The folder in which every image has the toolkit."""
        return None

    @property
    def link_folders(self) -> tuple[str, ...]:
        return ()

    def image_variables(self) -> Mapping[str, str]:
        return {}

    def package_constraints(self) -> tuple[str, ...]:
        """The conda constraints that keep `packages` to builds for this version."""
        return ()

    def libraries_in_base(
        self, facts: Mapping[str, Sequence[str]], wanted: Sequence[str]
    ) -> tuple[str, ...]:
        """List the wanted libraries that a base image has. `facts` describe the image."""
        return ()

    def build_layers(self, spec: "ImageSpec", base: "BaseContents") -> Iterable["Layer"]:
        return ()

    def runtime_layers(self, spec: "ImageSpec", base: "BaseContents") -> Iterable["Layer"]:
        return ()

    # The build

    def build_variables(self, targets: Sequence[str]) -> Mapping[str, str]:
        return {}

    @property
    def clangs(self) -> tuple[str, ...]:
        """The paths of its compilers that are forms of clang."""
        return ()

    def gpu_listers(self, targets: Sequence[str]) -> Mapping[str, str]:
        """Map each program that lists GPUs to its output on a machine with `targets`."""
        return {}

    def confirm(
        self, targets: Sequence[str], variables: Mapping[str, str], ask: Ask
    ) -> Mapping[str, str]:
        """Raise unless the build finds this toolkit. Return the versions of its tools."""
        return {}

    # Libraries, by soname

    def is_driver(self, soname: str) -> bool:
        return False

    def libraries_among(self, needed: Collection[str]) -> set[str]:
        """Pick the sonames that belong to the toolkit's run-time libraries."""
        return set()

    def can_load(self, soname: str) -> bool | None:
        """Tell whether a library fits this version, or None if its soname does not show it."""
        return None

    def library(self, soname: str) -> VendorLibrary | None:
        return None

    def variant_properties(self, code: Collection[Any]) -> dict[str, dict[str, list[str]]]:
        """Describe the machines that can run this device code, for a variant wheel."""
        return {}

    # Validation

    def find_gpu(self) -> str:
        """The name of this machine's GPU, if it can run this version's code. Else raise NoGpu."""
        raise NoGpu("the wheel is for no GPU")


@dataclass(frozen=True)
class NoAccelerator(Accelerator):
    pass


NO_ACCELERATOR: Accelerator = NoAccelerator()
