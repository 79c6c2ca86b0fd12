"""A fresh Python environment, filled by uv or else by pip."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.errors import ForgeError
from manyforge.frameworks.torch_builds import index_address
from manyforge.in_container.installing import install_through_cache
from manyforge.in_container.validation.commands import (
    ON_WINDOWS,
    PROBES,
    Outcome,
    clean_variables,
    probe,
    run,
)
from manyforge.in_container.validation.request import TrialRequest
from manyforge.wheels.dist_info import parse_record
from manyforge.wheels.wheel import PREFIX


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    executable: str
    version: str
    pip: str | None  # a program that any environment's Python can run


def find_interpreter(path: str, folder: Path) -> Interpreter | None:
    """Return None if the interpreter does not start, as with a version manager's shim."""
    ask = partial(probe, question="interpreter", variables=clean_variables(), folder=folder)
    found = ask(path)
    if not found.ok:
        return None
    with_pip = found if found.answer["pip"] else ask(sys.executable)
    return Interpreter(**{**found.answer, "pip": with_pip.answer.get("pip")})


def index_variables(index_url: str | None, extra_urls: Sequence[str]) -> dict[str, str]:
    """Name the indexes in environment variables, because a URL may hold a password."""
    variables: dict[str, str] = {}
    if index_url:
        variables |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"), index_url)
        variables |= {"PIP_EXTRA_INDEX_URL": "", "UV_EXTRA_INDEX_URL": ""}
    for name in ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL") if extra_urls else ():
        inherited = variables.get(name, os.environ.get(name, ""))
        variables[name] = " ".join([*extra_urls, *inherited.split()])
    return variables


def torch_index_variables(index: str) -> dict[str, str]:
    index = index_address(index)
    return {"UV_INDEX": index, "UV_INDEX_STRATEGY": "first-index", "PIP_EXTRA_INDEX_URL": index}


@dataclass(frozen=True, kw_only=True)
class TrialEnvironment:
    request: TrialRequest
    interpreter: Interpreter
    root: Path
    scratch: Path
    outer_packages: Sequence[str]  # folders whose packages it sees as well

    @property
    def scripts(self) -> Path:
        return self.root / ("Scripts" if ON_WINDOWS else "bin")

    @property
    def python(self) -> Path:
        return self.scripts / ("python.exe" if ON_WINDOWS else "python")

    @property
    def site_packages(self) -> Path:
        return next(self.root.glob(f"{'Lib' if ON_WINDOWS else 'lib/python*'}/site-packages"))

    def script(self, path: str) -> Path:
        """`path` is seen from site-packages, as on Linux."""
        return self.scripts / path.removeprefix(f"{PREFIX}/bin/")

    def create(self) -> Outcome:
        python = self.interpreter.executable
        if self._uses_uv:
            made = self._uv("venv", "--quiet", "--python", python, str(self.root))
        elif self.interpreter.pip:
            argv = [python, "-I", "-m", "venv", "--without-pip", str(self.root)]
            made = run(argv, clean_variables(), self.scratch)
        else:
            made = Outcome(1, f"error: neither pip nor uv is there for {python}: install one")
        if made.ok and self.outer_packages:
            self._show_outer_packages()
        return made

    def install_alone(self, wheels: Sequence[str]) -> Outcome:
        """Install without requirements, and leave no copy in the cache that outlives the run."""
        if self._uses_uv:
            return self._uv("pip", "install", "--python", str(self.python), "--no-deps", *wheels)
        return self._pip_install(["--no-deps", "--no-index", "--ignore-installed", *wheels], {})

    def install(
        self, requirements: Sequence[str], indexes: Mapping[str, str], newest: Sequence[str] = ()
    ) -> Outcome:
        """Install together; each of `newest` as the newest wheel that it allows."""
        names = [Requirement(requirement).name for requirement in newest]
        arguments = [f"--only-binary={name}" for name in names] + [*requirements, *newest]
        install = self._uv_install if self._uses_uv else self._pip_install
        return install(arguments, indexes)

    @property
    def can_choose_oldest(self) -> bool:
        return self._uses_uv

    def lower(
        self, names: Sequence[str], wheels: Sequence[str], indexes: Mapping[str, str]
    ) -> Outcome:
        """Take these packages to the oldest versions that the wheels and the others admit."""
        own = (Path(wheel).name.partition("-")[0] for wheel in wheels)
        free = set(map(canonicalize_name, [*names, *own]))
        others = [
            f"{name}=={version}"
            for name, version in self.versions().items()
            if canonicalize_name(name) not in free
        ]
        flags = [
            f"--{flag}={name}" for name in names for flag in ("upgrade-package", "only-binary")
        ]
        arguments = ["--resolution=lowest-direct", *flags, *wheels, *others]
        # Without a lower bound of its own, uv warns of each.
        return self._uv_install([*arguments, *(f"{name}>=1" for name in names)], indexes)

    def versions(self) -> dict[str, str]:
        folders = [*reversed(self.outer_packages), str(self.site_packages)]
        return {
            info.name.partition("-")[0].lower(): info.stem.partition("-")[2]
            for folder in folders
            for info in Path(folder).glob("*.dist-info")
        }

    def clashes(self, wheels: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Yield the first wheel's files that another package installs with other content."""
        names = [canonicalize_name(wheel.partition("-")[0]) for wheel in wheels]
        records = {
            canonicalize_name(file.parent.name.partition("-")[0]): parse_record(file.read_bytes())
            for file in self.site_packages.glob("*.dist-info/RECORD")
        }
        own = records.get(names[0], {})
        for name in sorted(records.keys() - set(names)):
            for path in sorted(own.keys() & records[name].keys()):
                # The parts of a namespace word their __init__.py differently.
                if own[path].hash != records[name][path].hash and "/__init__." not in path:
                    yield path, name

    def pin(self, names: Sequence[str]) -> None:
        shutil.copyfile(PROBES / "validate_pin.py", self.site_packages / "_manyforge_pin.py")
        call = f"_manyforge_pin.pin({list(names)!a}, {self.request.project!a})"
        (self.site_packages / "_manyforge_pin.pth").write_text(f"import _manyforge_pin; {call}\n")

    @property
    def _uses_uv(self) -> bool:
        # uv would not count the outer packages as installed.
        return bool(self.request.uv) and not self.outer_packages

    def _uv(self, *arguments: str, extra: Mapping[str, str] | None = None) -> Outcome:
        variables = clean_variables() | {
            "UV_CACHE_DIR": f"{self.scratch}/uv",
            "UV_LINK_MODE": "copy",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_NO_PROGRESS": "1",
            "UV_NO_WRAP": "1",
            "NO_COLOR": "1",
        }
        variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # choose as pip would
        variables.setdefault("UV_HTTP_TIMEOUT", "300")
        variables = {name: value for name, value in {**variables, **(extra or {})}.items() if value}
        return run([str(self.request.uv), *arguments], variables, self.scratch)

    def _uv_install(self, arguments: Sequence[str], extra: Mapping[str, str]) -> Outcome:
        apart = self.request.built_apart
        links = ["--find-links", apart] if apart and Path(apart).is_dir() else []
        command = ("pip", "install", "--python", str(self.python), *links, *arguments)
        outcomes = []

        def attempt(cache: Mapping[str, str]) -> bool:
            outcomes.append(self._uv(*command, extra={**extra, **cache}))
            return outcomes[-1].ok

        try:
            install_through_cache(Path(self.request.downloads), self.root, attempt)
        except ForgeError as error:
            return Outcome(1, f"error: {error.cause}")
        return outcomes[-1]

    def _pip_install(self, arguments: Sequence[str], extra: Mapping[str, str]) -> Outcome:
        pip = [str(self.python), "-I", str(self.interpreter.pip), "install", "--no-compile"]
        variables = pip_variables(self.request.downloads) | dict(extra)
        return run([*pip, "--no-warn-script-location", *arguments], variables, self.scratch)

    def _show_outer_packages(self) -> None:
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in self.outer_packages]
        (self.site_packages / "outer-packages.pth").write_text("".join(lines))
        # A wheel looks for NVIDIA's packages beside itself, through $ORIGIN.
        for folder in map(Path, self.outer_packages):
            for library in folder.glob("nvidia/*/lib/*.so*"):
                link = self.site_packages / library.relative_to(folder)
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(library)
        # The outer `pytest` would start the outer Python, which does not see the wheel.
        for distribution in distributions(path=list(self.outer_packages)):
            for entry in distribution.entry_points.select(group="console_scripts"):
                script = self.scripts / Path(entry.name).name
                if not (script.exists() or ON_WINDOWS):
                    script.write_text(_launcher(self.python, entry.name, entry.module, entry.attr))
                    script.chmod(0o755)


def pip_variables(downloads: str) -> dict[str, str]:
    return clean_variables() | {
        "PIP_CACHE_DIR": f"{downloads}/pip",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_INPUT": "1",
        "PIP_PROGRESS_BAR": "off",
        "PIP_ROOT_USER_ACTION": "ignore",
        "PIP_USER": "0",
    }


def _launcher(python: Path, name: str, module: str, function: str) -> str:
    code = (
        "import sys, pkgutil; sys.path.remove(''); "
        f"sys.argv[0] = {name!a}; sys.exit(pkgutil.resolve_name({f'{module}:{function}'!a})())"
    )
    return f'#!/bin/sh\nexec {shlex.join([str(python), "-c", code])} "$@"\n'
