"""manyforge and cibuildwheel, set up to build the same project in the same image."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchmarks.measuring import Measure, measure, say
from manyforge.accelerators.cuda.targets import cmake_list, torch_list
from manyforge.daemon.access import host_access
from manyforge.daemon.connection import connect
from manyforge.engines.docker.engine import cache_volume
from manyforge.images.maker import ImageMaker
from manyforge.model.image import Image
from manyforge.model.versions import python_tag

PYTHONS = ("3.9", "3.10", "3.11", "3.12")
ALL_PYTHONS = ("3.8", *PYTHONS)
_CA_BUNDLE = "/benchmark-ca.pem"
_REPAIR = (
    "auditwheel repair --only-plat --exclude 'libcud*' --exclude 'libtorch*' --exclude 'libc10*'"
    " -w {dest_dir} {wheel}"
)
_WITH_CCACHE = {
    "CCACHE_DIR": "/ccache",
    "CCACHE_NOHASHDIR": "1",
    "CMAKE_CUDA_COMPILER_LAUNCHER": "ccache",
    "PYTORCH_NVCC": "ccache /usr/local/cuda/bin/nvcc",
    "CXX": "/tmp/masked/g++",
}


@dataclass
class Bench:
    """One run of the benchmark, with caches of its own. Images and downloads are shared."""

    folder: Path
    volumes: set[str] = field(default_factory=set)

    def volume(self, purpose: str) -> str:
        self.volumes.add(name := f"{self.folder.name}-{purpose}")
        return name

    def remove_volumes(self) -> None:
        if self.volumes:
            subprocess.run(
                ["docker", "volume", "rm", "--force", *self.volumes], capture_output=True
            )

    def manyforge(self, *arguments: str | Path, folder: Path | None = None) -> Measure:
        env = {
            "MANYFORGE_CACHE_DIR": str(self.folder / "cache"),
            "MANYFORGE_OBJECTS_VOLUME": self.volume("objects"),
        }
        command = [sys.executable, "-m", "manyforge", *arguments]
        return measure(command, folder=folder or self.folder, env=env)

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
    def __init__(self, bench: Bench, name: str, pythons: tuple[str, ...]) -> None:
        self._bench = bench
        self._name = name
        self.folder = bench.folder / name
        shutil.copytree(Path(__file__).parent / "projects" / name, self.folder)
        self._settings = tomllib.loads((self.folder / "pyproject.toml").read_text())
        say(f"{name}: preparing the image and the downloads")
        made = bench.manyforge("image", "build", "--python", ",".join(pythons), folder=self.folder)
        self._image = made.output.split()[0]
        self._download(pythons)

    def run(self, pythons: tuple[str, ...], *flags: str, expect: str = "built") -> float:
        """The seconds that manyforge takes. Every job must end with the status `expect`."""
        say(f"{self._name}: manyforge for {', '.join(pythons)} {' '.join(flags)}")
        output = self._bench.folder / f"{self._name}-wheels"
        shutil.rmtree(output, ignore_errors=True)
        chosen = ["--python", ",".join(pythons), "--output", str(output), "--no-validate"]
        seconds = self._bench.manyforge("run", *chosen, *flags, folder=self.folder).seconds
        jobs = json.loads((output / "manifest.json").read_text())["jobs"]
        if [job["status"] for job in jobs] != [expect] * len(pythons):
            sys.exit(f"expected {len(pythons)} jobs that are {expect}, not: {jobs}")
        say(f"  {seconds:.1f} s")
        for job in jobs if expect == "built" else ():
            say(f"  {job['id']}: {job.get('steps')} {job.get('compiles')}")
        return seconds

    def run_peer(self, pythons: tuple[str, ...] = PYTHONS, *, ccache: bool = False) -> float:
        """The seconds that cibuildwheel takes. Its ccache starts empty and is then kept."""
        python, output = self._bench.peer_python, self._bench.folder / "peer-wheels"
        say(f"{self._name}: cibuildwheel{' with ccache' * ccache}")
        shutil.rmtree(output, ignore_errors=True)
        archs = self._settings["tool"]["manyforge"]["gpu-archs"]
        cores = str(connect().cores)
        variables = {
            "CUDAARCHS": cmake_list(archs),
            "TORCH_CUDA_ARCH_LIST": torch_list(archs),
            "MAX_JOBS": cores,
            "CMAKE_BUILD_PARALLEL_LEVEL": cores,
            **(_WITH_CCACHE if ccache else {"CCACHE_DISABLE": "1"}),
        }
        kept = f"--volume={self._bench.volume(f'ccache-{self._name}')}:/ccache"
        arguments = shlex.join([*self._container_arguments, kept])
        env = {
            **host_access().env,
            "CIBW_BUILD": " ".join(f"{python_tag(one)}-manylinux_*" for one in pythons),
            "CIBW_BUILD_FRONTEND": "uv",
            "CIBW_CONTAINER_ENGINE": f"docker; disable_host_mount: true; create_args: {arguments}",
            f"CIBW_MANYLINUX_{connect().arch.upper()}_IMAGE": self._image,
            "CIBW_BEFORE_ALL": "mkdir /tmp/masked && ln -s $(which ccache) /tmp/masked/g++",
            "CIBW_ENVIRONMENT": " ".join(
                f"{key}={shlex.quote(it)}" for key, it in variables.items()
            ),
            "CIBW_REPAIR_WHEEL_COMMAND": _REPAIR,
        }
        command = [str(python), "-m", "cibuildwheel", "--platform=linux", f"--output-dir={output}"]
        seconds = measure(command, folder=self.folder, env=env).seconds
        if len(wheels := list(output.glob("*.whl"))) != len(pythons):
            sys.exit(f"expected {len(pythons)} wheels from cibuildwheel, not: {wheels}")
        return seconds

    @cached_property
    def _container_arguments(self) -> list[str]:
        """The peer gets what manyforge has: fast volumes, warm downloads, the host's index."""
        access = host_access()
        image = Image(name=self._image, id=self._image, tool_python="", pythons={})
        network = os.environ.get("MANYFORGE_NETWORK") or ImageMaker(connect()).network(image)
        variables = {"UV_CACHE_DIR": "/manyforge/cache/downloads/uv", **access.ca_env(_CA_BUNDLE)}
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
