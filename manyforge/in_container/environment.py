"""The job's one Python environment."""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from manyforge.frameworks.torch_builds import index_address
from manyforge.in_container.commands import Variables, run
from manyforge.in_container.request import BuildRequest

# Frameworks weigh gigabytes, nearly all in a few libraries. Those stay links into uv's cache.
_SMALLEST_LINKED = 4_000_000
# Older than the source, so that no generated file looks out of date beside a package's header.
_FILE_TIME = 1_000_000_000


def _name_of(requirement: str) -> str | None:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return None  # a path or a URL, which the installer will judge


def _copy(source: str, target: str) -> None:
    """With fewer system calls than `shutil.copy`: a framework has 20,000 files."""
    # A module's bytecode goes by its time, so each file of the cache has one of its own.
    age = zlib.crc32(os.fsencode(source)) >> 4 if source.endswith(".py") else 0
    reading = os.open(source, os.O_RDONLY)
    status = os.fstat(reading)
    writing = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode)
    left = status.st_size
    while left > 0 and (sent := os.sendfile(writing, reading, None, left)):
        left -= sent
    os.utime(writing, (_FILE_TIME - age, _FILE_TIME - age))
    os.close(writing)
    os.close(reading)


def _share_bytecode(folder: Path | str, module: str, cache: str) -> None:
    """Otherwise every job compiles its back end and its framework again."""
    kept = Path(cache).with_name("bytecode") / Path(module).parent.relative_to(cache)
    with suppress(OSError):
        kept.mkdir(parents=True, exist_ok=True)
        Path(folder, "__pycache__").symlink_to(kept)


def _copy_small_files(folder: Path | str, cache: str) -> None:
    """Code that resolves its own path, and builds that edit a header, need real files."""
    with os.scandir(folder) as listing:
        entries = list(listing)
    module = ""
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            _copy_small_files(entry.path, cache)
        elif entry.is_symlink() and (target := os.readlink(entry)).startswith(cache):  # noqa: PTH115
            library = entry.name.endswith((".so", ".a")) or ".so." in entry.name
            if not library or entry.stat().st_size < _SMALLEST_LINKED:
                os.unlink(entry)  # noqa: PTH108
                _copy(target, entry.path)
            module = target if target.endswith(".py") else module
    if module:
        _share_bytecode(folder, module, cache)


class Virtualenv:
    def __init__(self, request: BuildRequest, variables: Variables) -> None:
        self._request = request
        self._variables = {**variables, "UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never"}
        self._asked: list[str] = []

    def create(self) -> None:
        request = self._request
        self._uv("venv", "--quiet", "--python", request.python, str(request.environment))
        if request.spec.cell.torch and (index := request.spec.torch_index):
            # Alone, because that index also has old copies of many other packages.
            self._uv("pip", "install", "--index", index_address(index), *self._torch())

    def install(self, requirements: Iterable[str]) -> None:
        """Earlier requirements are asked for again, so that a later one cannot undo them."""
        wanted = [*self._torch(), *filter(self._is_not_torch, requirements)]
        if new := [one for one in dict.fromkeys(wanted) if one not in self._asked]:
            self._asked += new
            before = self._compiled_packages()
            refresh = ["--refresh"] if self._request.options.namespace else []
            self._uv("pip", "install", *refresh, "--", *self._asked)
            # uv's cache does not know which toolkit, compiler and variables made a wheel.
            if compiled := sorted(self._compiled_packages() - before):
                again = [f"--reinstall-package={name}" for name in compiled]
                self._uv(
                    "pip", "install", "--no-cache", "--link-mode=copy", *again, "--", *self._asked
                )
            _copy_small_files(self._request.environment, self._variables["UV_CACHE_DIR"])

    def versions(self) -> dict[str, str]:
        found = distributions(path=[str(self._request.site_packages)])
        return dict(sorted((canonicalize_name(one.name), one.version) for one in found))

    def _compiled_packages(self) -> set[str]:
        """Those with native code that uv has built from source, for this job or for another."""
        marks = self._request.site_packages.glob("*.dist-info/uv_build.json")
        built = [Distribution.at(mark.parent) for mark in marks]
        return {one.name for one in built if "-none-any" not in (one.read_text("WHEEL") or "")}

    def _torch(self) -> list[str]:
        return [f"torch=={self._request.spec.cell.torch}"] if self._request.spec.cell.torch else []

    def _is_not_torch(self, requirement: str) -> bool:
        """The cell decides which torch, whatever the project's build requirements say."""
        return not self._request.spec.cell.torch or _name_of(requirement) != "torch"

    def _uv(self, *arguments: str) -> None:
        run(
            [self._request.uv, *arguments],
            {**self._variables, "UV_LINK_MODE": "symlink", "UV_NO_PROGRESS": "1"},
            folder=self._request.project,
            what=f"installing the build requirements for Python {self._request.spec.cell.python}",
            next_step="check `requires` and the project's [build-system] requirements",
        )
