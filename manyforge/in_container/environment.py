"""The job's one Python environment."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from manyforge.errors import ForgeError
from manyforge.frameworks.torch_builds import index_address
from manyforge.in_container.commands import Variables, output_of, run
from manyforge.in_container.downloads import Downloads
from manyforge.in_container.installing import install_through_cache
from manyforge.in_container.linking import folder_for_links
from manyforge.in_container.request import BuildRequest

# Builds use these, and torch's index has only old releases of them.
_BUILD_TOOLS = ("jinja2", "numpy", "packaging", "pip", "setuptools", "typing-extensions", "wheel")


def _name_of(requirement: str) -> str | None:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return None  # a path or a URL, which the installer will judge


class Virtualenv:
    def __init__(self, request: BuildRequest, variables: Variables) -> None:
        self._request = request
        self._variables = {**variables, "UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never"}
        self._downloads = Path(request.caches, "downloads")
        self._asked: list[str] = []

    def create(self) -> None:
        request = self._request
        self._uv({}, "venv", "--quiet", "--python", request.python, str(request.environment))
        if request.options.namespace:
            Downloads(self._downloads).forget_index_pages()
        if request.spec.cell.torch and (index := request.spec.torch_index):
            # Alone, because that index also has old copies of many other packages.
            own_index = ["--index", index_address(index)]
            self._with_downloads(lambda cache: self._install(cache, self._torch(), own_index))
            if old := sorted(self.versions().keys() & _BUILD_TOOLS):
                self._uv({}, "pip", "uninstall", *old)  # `install` brings back what torch needs

    def install(self, requirements: Iterable[str]) -> None:
        """Earlier requirements are asked for again, so that a later one cannot undo them."""
        wanted = [*self._torch(), *filter(self._is_not_torch, requirements)]
        if new := [line for line in dict.fromkeys(wanted) if line not in self._asked]:
            self._asked += new
            before = self._compiled_packages()
            self._with_downloads(lambda cache: self._install(cache, self._asked, []))
            # uv's cache does not know which toolkit, compiler and variables made a wheel.
            if compiled := sorted(self._compiled_packages() - before):
                again = [f"--reinstall-package={name}" for name in compiled]
                self._uv({}, "pip", "install", "--no-cache", *again, "--", *self._asked)

    def _with_downloads(self, install: Callable[[Variables], None]) -> None:
        errors: list[ForgeError] = []

        def attempt(cache: Variables) -> bool:
            errors.clear()
            try:
                install(cache)
            except ForgeError as error:
                errors.append(error)
            return not errors

        request, cell = self._request, self._request.spec.cell
        # The jobs of one toolkit need the same gigabytes of libraries.
        brings_torch = cell.torch and not (request.site_packages / "torch").exists()
        turn = Downloads(self._downloads).first_alone(cell.accelerator.label)
        with turn if brings_torch else nullcontext():
            install_through_cache(self._downloads, request.environment, attempt)
        if errors:
            raise errors[0]

    def _install(self, cache: Variables, requirements: list[str], index: list[str]) -> None:
        before = self._pins()
        try:
            self._uv(cache, "pip", "install", *index, "--", *requirements)
        except ForgeError:
            # To keep one package new, uv takes another back to a release from before its wheels.
            again = ["pip", "install", "--only-binary=:all:", *index, "--", *requirements]
            ask = [self._request.uv, *again[:2], "--dry-run", *again[2:]]
            if output_of(ask, {**self._variables, **cache}, folder=self._request.project) is None:
                raise
            print("manyforge: taking releases of the build requirements that have wheels")
            self._uv(cache, *again)
        if self._request.options.namespace and (new := sorted(self._pins() - before)):
            # An index may have put another file under the same name. Only hashes tell uv so.
            pins, hashed = (Path(self._request.work, f"pins.{end}") for end in ("in", "txt"))
            pins.write_text("\n".join(new))
            hashed.unlink(missing_ok=True)
            alone = ["--quiet", "--no-deps", *index]
            ask = ["--refresh", "--generate-hashes", str(pins), "--output-file", str(hashed)]
            self._uv(cache, "pip", "compile", *alone, *ask)
            self._uv(cache, "pip", "uninstall", "--quiet", "-r", str(pins))
            self._uv(cache, "pip", "install", *alone, "-r", str(hashed))
            self._uv(cache, "pip", "install", "--quiet", *index, "--", *requirements)

    def _pins(self) -> set[str]:
        """The installed packages that came from an index."""
        found = distributions(path=[str(self._request.site_packages)])
        return {
            f"{package.name}=={package.version}"
            for package in found
            if not package.read_text("direct_url.json")
        }

    def versions(self) -> dict[str, str]:
        found = distributions(path=[str(self._request.site_packages)])
        return dict(sorted((canonicalize_name(package.name), package.version) for package in found))

    def _compiled_packages(self) -> set[str]:
        """The packages with native code that uv has built from source, for any job."""
        marks = self._request.site_packages.glob("*.dist-info/uv_build.json")
        built = [Distribution.at(mark.parent) for mark in marks]
        return {
            package.name
            for package in built
            if "-none-any" not in (package.read_text("WHEEL") or "")
        }

    def _torch(self) -> list[str]:
        return [f"torch=={self._request.spec.cell.torch}"] if self._request.spec.cell.torch else []

    def _is_not_torch(self, requirement: str) -> bool:
        """The cell decides which torch, whatever the project's build requirements say."""
        return not self._request.spec.cell.torch or _name_of(requirement) != "torch"

    def _uv(self, cache: Variables, *arguments: str) -> None:
        folder = folder_for_links(self._request.environment)
        if cache and folder and arguments[:2] == ("pip", "install"):
            # Scripts still name the environment's interpreter by its usual path.
            arguments = (*arguments[:2], f"--prefix={folder}", *arguments[2:])
        run(
            [self._request.uv, *arguments],
            {**self._variables, "UV_LINK_MODE": "copy", "UV_NO_PROGRESS": "1", **cache},
            folder=self._request.project,
            what=f"installing the build requirements for Python {self._request.spec.cell.python}",
            next_step="check `requires` and the project's [build-system] requirements",
        )
