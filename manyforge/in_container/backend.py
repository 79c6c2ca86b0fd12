"""The project's PEP 517 back end, called in the job's environment, and the sdists that it makes."""

import gzip
import shutil
import subprocess
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    HookMissing,
    UnsupportedOperation,
)

from manyforge.errors import ForgeError
from manyforge.files import remove_tree
from manyforge.in_container.commands import Variables
from manyforge.in_container.forking import HookRunner, begins_with_torch
from manyforge.in_container.request import BuildRequest
from manyforge.toml_file import build_system, read_pyproject

Kind = Literal["wheel", "sdist"]
_BARE_SETUP_PY = {
    "requires": ["setuptools", "wheel"],
    "build-backend": "setuptools.build_meta:__legacy__",
}
_OF_SETUPTOOLS = ("setuptools.build_meta", _BARE_SETUP_PY["build-backend"])


def normalise_sdist(sdist: Path, output: Path, epoch: int) -> Path:
    """Back ends stamp members with the time of the build."""
    target = output / sdist.name
    with (
        tarfile.open(sdist) as source,
        target.open("wb") as raw,
        gzip.GzipFile(filename="", mode="wb", fileobj=raw, mtime=epoch) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for member in source:
            plain = member.replace(mtime=epoch, uid=0, gid=0, uname="", gname="", deep=False)
            plain.pax_headers = {}
            archive.addfile(plain, source.extractfile(member) if member.isreg() else None)
    return target


def _build_system(folder: Path) -> dict[str, Any]:
    return _BARE_SETUP_PY | build_system(read_pyproject(folder), folder)


def declared_requirements(folder: Path) -> list[str]:
    return list(_build_system(folder)["requires"])


def build_backend(folder: Path) -> str:
    return str(_build_system(folder)["build-backend"])


def uses_setuptools(folder: Path) -> bool:
    """Also behind a back end of the project's own."""
    system = _build_system(folder)
    is_wrapped = "backend-path" in system and (folder / "setup.py").exists()
    return is_wrapped or str(system["build-backend"]).startswith("setuptools")


def _may_fork(folder: Path, request: BuildRequest) -> bool:
    system = _build_system(folder)
    is_plain = system["build-backend"] in _OF_SETUPTOOLS and "backend-path" not in system
    return is_plain and not request.is_windows and begins_with_torch(folder / "setup.py")


class Backend:
    def __init__(self, folder: Path, request: BuildRequest, variables: Variables) -> None:
        system = _build_system(folder)
        self._runner = HookRunner(variables, forks=_may_fork(folder, request))
        self._hooks = BuildBackendHookCaller(
            str(folder),
            system["build-backend"],
            backend_path=system.get("backend-path"),
            runner=self._runner,
            python_executable=str(request.interpreter),
        )
        self._settings = {
            key: value if isinstance(value, str) else list(value)
            for key, value in request.spec.config_settings.items()
        }

    def requirements(self, kind: Kind) -> Sequence[str]:
        with self._failures(f"asking the project what its {kind} needs"):
            if kind == "wheel":
                return self._hooks.get_requires_for_build_wheel(self._settings)
            return self._hooks.get_requires_for_build_sdist(self._settings)

    def write_metadata(self, output: Path) -> None:
        """Write nothing if the back end can tell its metadata only by building the wheel."""
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir(parents=True)
        with self._failures("asking the project for its metadata"), suppress(HookMissing):
            self._hooks.prepare_metadata_for_build_wheel(
                str(output), self._settings, _allow_fallback=False
            )

    def build(self, kind: Kind, output: Path) -> Path:
        output.mkdir(parents=True, exist_ok=True)
        hook = self._hooks.build_wheel if kind == "wheel" else self._hooks.build_sdist
        with closing(self._runner), self._failures(f"building the {kind}"):
            name = hook(str(output), self._settings)
        if not isinstance(name, str) or not (output / name).is_file():
            raise ForgeError(
                f"the build succeeded but wrote no {kind}",
                next_step="check the project's build back end, and the stage's `path`",
            )
        return output / name

    @contextmanager
    def _failures(self, what: str) -> Iterator[None]:
        next_step = "mend the error above; `manyforge shell JOB` lets you retry by hand"
        try:
            yield
        except subprocess.CalledProcessError as error:
            cause = f"{what} failed with exit status {error.returncode}"
            raise ForgeError(cause, next_step=next_step) from error
        except BackendUnavailable as error:
            print(error.traceback, flush=True)
            raise ForgeError(
                f'cannot import the build back end "{self._hooks.build_backend}"',
                next_step="add its package to `requires`",
            ) from error
        except (UnsupportedOperation, FileNotFoundError) as error:
            raise ForgeError(f"{what} ended without a result", next_step=next_step) from error


def replace_source(project: Path, sdist: Path) -> Path:
    """Leave nothing in `project` but the unpacked sdist, and return its folder."""
    for entry in project.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            remove_tree(entry)
        else:
            entry.unlink()
    now = int(time.time())
    with tarfile.open(sdist) as archive:
        # Back ends date them by the commit, and ninja refuses files from the future.
        members = (
            member.replace(mtime=min(int(member.mtime), now), deep=False) for member in archive
        )
        archive.extractall(project, members, filter="data")
    return next(project.iterdir())
