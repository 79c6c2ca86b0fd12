"""manyforge and cibuildwheel, set up to build the same project in the same image."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from benchmarks.measuring import Measure, measure, say
from manyforge.accelerators.cuda.targets import cmake_list, torch_list
from manyforge.compilers.tuning import HUGE_PAGES_SOURCE
from manyforge.daemon.connection import connect
from manyforge.engines.docker.volumes import cache_volume
from manyforge.host import host_access
from manyforge.images.maker import ImageMaker
from manyforge.in_container.downloads import UV_FOLDER
from manyforge.model.image import Image
from manyforge.model.versions import python_tag

PYTHONS = ("3.9", "3.10", "3.11", "3.12")
ALL_PYTHONS = ("3.8", *PYTHONS)
_CA_BUNDLE = "/benchmark-ca.pem"
_REPAIR = (
    "auditwheel repair --only-plat --exclude 'libcud*' --exclude 'libtorch*' --exclude 'libc10*'"
    " -w {dest_dir} {wheel}"
)
_UV_CACHE = f"/manyforge/cache/downloads/{UV_FOLDER}"
_FIXED_ENVIRONMENT = f"{_UV_CACHE}/builds-v0/peer"  # beside uv's own, so it gets hard links too
CACHES = ("ccache", "sccache")


def _with_cache(cache: str) -> dict[str, str]:
    return {
        **dict.fromkeys(("CCACHE_DIR", "SCCACHE_DIR"), "/kept"),
        "CCACHE_NOHASHDIR": "1",
        "SCCACHE_IDLE_TIMEOUT": "0",
        "CMAKE_CUDA_COMPILER_LAUNCHER": cache,
        "PYTORCH_NVCC": f"{cache} /usr/local/cuda/bin/nvcc",
        "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",  # ccache misreads torch's long flags
        "CXX": "/tmp/masked/g++",
    }


def _without_isolation(requires: list[str]) -> dict[str, str]:
    """Isolation gives torch's headers a new path in each build, which the caches' keys hold."""
    install = f"uv pip install --python python --target {_FIXED_ENVIRONMENT} {shlex.join(requires)}"
    remove = f"rm -rf {_FIXED_ENVIRONMENT}"
    return {
        "CIBW_BUILD_FRONTEND": "uv; args: --no-build-isolation",
        "CIBW_BEFORE_BUILD": f"{remove} && {install}",
        "CIBW_REPAIR_WHEEL_COMMAND": f"{_REPAIR} && {remove}",
    }


@dataclass
class Bench:
    """One run of the benchmark, with caches of its own. Images and downloads are shared."""

    folder: Path
    one_cache: bool = False  # the peer gets only the cache that is known to be faster
    volumes: set[str] = field(default_factory=set)
    generation: int = 0  # of manyforge's caches

    def empty_caches(self) -> None:
        """Not by `--rebuild`, which also asks the index again for every download."""
        self.generation += 1
        for jobs in self.folder.glob("cache/jobs-*"):
            shutil.rmtree(jobs)

    def volume(self, purpose: str) -> str:
        self.volumes.add(name := f"{self.folder.name}-{purpose}")
        return name

    def remove_volumes(self) -> None:
        if self.volumes:
            subprocess.run(
                ["docker", "volume", "rm", "--force", *self.volumes], capture_output=True
            )

    def variables(self) -> dict[str, str]:
        return {
            "MANYFORGE_CACHE_DIR": str(self.folder / "cache"),
            "MANYFORGE_OBJECTS_VOLUME": self.volume(f"objects-{self.generation}"),
        }

    def manyforge(self, *arguments: str | Path, folder: Path | None = None) -> Measure:
        command = [sys.executable, "-m", "manyforge", *arguments]
        return measure(command, folder=folder or self.folder, env=self.variables())

    @cached_property
    def peer_python(self) -> Path:
        say("installing cibuildwheel and wheel")
        python = self.folder / "peer/bin/python"
        measure([sys.executable, "-m", "venv", "peer"], folder=self.folder)
        measure([python, "-m", "pip", "install", "cibuildwheel", "wheel"], folder=self.folder)
        ask = "from importlib.metadata import version; print(version('cibuildwheel'))"
        say(f"cibuildwheel {measure([python, '-c', ask], folder=self.folder).output.strip()}")
        return python


class Project:
    """`settings` are added to its own. By default they bring the peer's caches into the image.

    `change` makes a variant of the project. The peer keeps other caches for each `variant`.
    """

    def __init__(
        self,
        bench: Bench,
        name: str,
        pythons: tuple[str, ...],
        settings: str = f"packages = {list(CACHES)}",
        flags: tuple[str, ...] = (),
        *,
        variant: str = "",
        faster_cache: str = "ccache",
        change: Callable[["Project"], None] = lambda _project: None,
    ) -> None:
        self._bench = bench
        self._name = variant or name
        self._flags = flags
        self._caches = (faster_cache,) if bench.one_cache else CACHES
        self.pythons = pythons
        self.jobs: list[dict[str, Any]] = []  # of the last run
        self.folder = Path(tempfile.mkdtemp(dir=bench.folder), name)
        shutil.copytree(Path(__file__).parent / "projects" / name, self.folder)
        self.append("pyproject.toml", settings)
        change(self)
        self._settings = tomllib.loads((self.folder / "pyproject.toml").read_text())
        say(f"{name}: preparing the image and the downloads")
        chosen = ("--python", ",".join(pythons), *flags)
        made = bench.manyforge("image", "build", *chosen, folder=self.folder)
        self._image = made.output.split()[0]
        self._download(pythons)

    def append(self, file: str, line: str) -> None:
        with (self.folder / file).open("a") as stream:
            stream.write(f"{line}\n")

    def replace(self, file: str, old: str, new: str) -> None:
        if old not in (text := (self.folder / file).read_text()):
            sys.exit(f"expected {old} in {file}")
        (self.folder / file).write_text(text.replace(old, new))

    def commit(self) -> None:
        git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "--message=Edit"]):
            measure([*git, *command], folder=self.folder)

    def run_cold(self, pythons: tuple[str, ...] = (), torches: tuple[str, ...] = ()) -> Measure:
        self._bench.empty_caches()
        return self.run(pythons, torches)

    def run(
        self, pythons: tuple[str, ...] = (), torches: tuple[str, ...] = (), expect: str = "built"
    ) -> Measure:
        """Every job must end with the status `expect`."""
        pythons = pythons or self.pythons
        say(f"{self._name}: manyforge for {', '.join(pythons)}")
        output = self.folder.with_name("wheels")
        shutil.rmtree(output, ignore_errors=True)
        chosen = ["--python", ",".join(pythons), "--output", str(output), "--no-validate"]
        chosen += (f"--torch={torch}" for torch in torches)
        count = len(pythons) * max(len(torches), 1)
        measured = self._bench.manyforge("run", *chosen, *self._flags, folder=self.folder)
        self.jobs = jobs = json.loads((output / "manifest.json").read_text())["jobs"]
        if [job["status"] for job in jobs] != [expect] * count:
            sys.exit(f"expected {count} jobs that are {expect}, not: {jobs}")
        say(f"  {measured.seconds:.1f} s")
        for job in jobs if expect == "built" else ():
            say(f"  {job['id']}: {job.get('steps')} {job.get('compiles')}")
        return measured

    def run_peers(self) -> dict[str, float]:
        """The seconds that cibuildwheel takes with each cache. Those start empty, and are kept."""
        return {cache: self._run_peer(cache) for cache in self._caches}

    def run_compilers(self) -> float:
        """The seconds that a CMake project's compiles take for one Python, with no tool around."""
        say(f"{self._name}: the compilers alone")
        tag, archs = python_tag(self.pythons[0]), self._settings["tool"]["manyforge"]["gpu-archs"]
        script = (
            "cmake -S /source -B /tmp/build -G Ninja -DCMAKE_BUILD_TYPE=Release"
            f" -DPython_EXECUTABLE=/opt/python/{tag}-{tag}/bin/python >&2 && TIMEFORMAT=%R &&"
            f" {{ time cmake --build /tmp/build -j {connect().cores} &>/tmp/log; }} 2>&1"
        )
        arguments = [f"--volume={self.folder}:/source:ro", f"--env=CUDAARCHS={cmake_list(archs)}"]
        command = ["docker", "run", "--rm", *self._container_arguments, *arguments, self._image]
        seconds = float(measure([*command, "bash", "-c", script], folder=self.folder).output)
        say(f"  {seconds:.1f} s")
        return seconds

    def run_ideal(self) -> float:
        """The seconds of a CMake project's builds, each in its container, with `ideal-nvcc.sh`."""
        say(f"{self._name}: a tool that costs nothing")
        run, tools = partial(measure, folder=self.folder), self.folder.with_name("tools")
        tools.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("ideal-nvcc.sh"), tools / "nvcc")
        archs = self._settings["tool"]["manyforge"]["gpu-archs"]
        arguments = [
            *self._container_arguments,
            f"--volume={self.folder}:/source:ro",
            f"--volume={tools}:/tools",
            f"--volume={self._bench.volume(f'ideal-{time.time_ns()}')}:/shared",
            f"--env=CUDAARCHS={cmake_list(archs)}",
            "--env=CUDACXX=/tools/nvcc",
            self._image,
        ]
        library = [
            "-O1",
            "-shared",
            "-fPIC",
            "-w",
            "/tools/library.c",
            "-o",
            "/tools/huge-pages.so",
        ]
        shutil.copy(HUGE_PAGES_SOURCE, tools / "library.c")
        run(["docker", "run", "--rm", *arguments, "gcc", *library])
        with ExitStack() as removals, ThreadPoolExecutor(len(self.pythons)) as pool:
            started, builds = time.perf_counter(), []
            for tag in map(python_tag, self.pythons):  # in turn, or Docker 20.10 may deadlock
                start = ["docker", "run", "--detach", *arguments, "sleep", "infinity"]
                container = run(start, env=host_access().env).output.strip()
                removals.callback(run, ["docker", "rm", "--force", "--volumes", container])
                build = f"uv build --wheel --python /opt/python/{tag}-{tag}/bin/python -o /tmp/out"
                command = ["docker", "exec", container, "timeout", "600", *build.split(), "/source"]
                builds.append(pool.submit(run, command))
            for job in builds:
                job.result()
            seconds = time.perf_counter() - started
        say(f"  {seconds:.1f} s")
        return seconds

    def _run_peer(self, cache: str) -> float:
        pythons = self.pythons
        python, output = self._bench.peer_python, self._bench.folder / "peer-wheels"
        say(f"{self._name}: cibuildwheel with {cache}")
        shutil.rmtree(output, ignore_errors=True)
        archs = self._settings["tool"]["manyforge"]["gpu-archs"]
        cores = str(connect().cores)
        variables = {
            "CUDAARCHS": cmake_list(archs),
            "TORCH_CUDA_ARCH_LIST": torch_list(archs),
            "MAX_JOBS": cores,
            "CMAKE_BUILD_PARALLEL_LEVEL": cores,
            **_with_cache(cache),
        }
        if is_torch := "torch" in self._settings["tool"]["manyforge"]:
            variables["PYTHONPATH"] = _FIXED_ENVIRONMENT
        kept = f"--volume={self._bench.volume(f'{cache}-{self._name}')}:/kept"
        arguments = shlex.join([*self._container_arguments, kept])
        env = {
            **host_access().env,
            "CIBW_BUILD": " ".join(f"{python_tag(python)}-manylinux_*" for python in pythons),
            "CIBW_BUILD_FRONTEND": "uv",
            "CIBW_CONTAINER_ENGINE": f"docker; disable_host_mount: true; create_args: {arguments}",
            f"CIBW_MANYLINUX_{connect().arch.upper()}_IMAGE": self._image,
            "CIBW_BEFORE_ALL": "mkdir /tmp/masked && install /dev/stdin /tmp/masked/g++ <<END\n"
            f'#!/bin/sh\nexec {cache} $(which g++) "\\$@"\nEND',
            "CIBW_ENVIRONMENT": " ".join(
                f"{key}={shlex.quote(value)}" for key, value in variables.items()
            ),
            "CIBW_REPAIR_WHEEL_COMMAND": _REPAIR,
        }
        if is_torch:
            env |= _without_isolation(self._settings["build-system"]["requires"])
        command = [str(python), "-m", "cibuildwheel", "--platform=linux", f"--output-dir={output}"]
        seconds = measure(command, folder=self.folder, env=env).seconds
        if len(wheels := list(output.glob("*.whl"))) != len(pythons):
            sys.exit(f"expected {len(pythons)} wheels from cibuildwheel, not: {wheels}")
        say(f"  {seconds:.1f} s")
        return seconds

    @cached_property
    def _container_arguments(self) -> list[str]:
        """The peer gets what manyforge has: fast volumes, warm downloads, the host's index."""
        access = host_access()
        image = Image(name=self._image, id=self._image, tool_python="", pythons={})
        network = os.environ.get("MANYFORGE_NETWORK") or ImageMaker(connect()).network(image)
        variables = {"UV_CACHE_DIR": _UV_CACHE, **access.ca_env(_CA_BUNDLE)}
        return [
            "--pull=never",
            "--volume=/project",
            "--volume=/tmp",
            f"--volume={cache_volume('downloads')}:/manyforge/cache/downloads",
            *([f"--volume={access.ca_bundle}:{_CA_BUNDLE}:ro"] if access.ca_bundle else []),
            *([f"--network={network}"] if network else []),
            *(f"--env={name}" for name in access.env),
            *(f"--env={name}={value}" for name, value in variables.items()),
        ]

    def _download(self, pythons: tuple[str, ...]) -> None:
        wanted = shlex.join(["pip", *self._settings["build-system"]["requires"]])
        script = " && ".join(
            f"uv pip install --link-mode symlink --target /tmp/{tag}"
            f" --python /opt/python/{tag}-{tag}/bin/python {wanted}"
            for tag in map(python_tag, pythons)
        )
        command = ["docker", "run", "--rm", *self._container_arguments, self._image]
        measure([*command, "sh", "-c", script], folder=self.folder, env=host_access().env)
