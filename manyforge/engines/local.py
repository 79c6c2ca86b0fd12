"""Sandboxes without containers: folders and processes of this machine."""

import os
import platform
import queue
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from manyforge.client_files import cache_folder, locked
from manyforge.engines.cache_limit import limit_variables
from manyforge.engines.container_code import launch_command
from manyforge.engines.protocol import HOME, WORK, Machine
from manyforge.engines.this_machine import build_image, gpu_present, runtime_image, this_machine
from manyforge.engines.windows.paths import refuse_long_paths
from manyforge.errors import Cancelled, UnfitEnvironment
from manyforge.files import remove_tree, replacing, slashed
from manyforge.images.description import read_description
from manyforge.logs import LineSplitter, Log
from manyforge.model.image import Image, ImageSpec, WindowsImage
from manyforge.model.job import PROJECT_FOLDER
from manyforge.processes import end_with_children

# The environment variables that describe the machine and its network.
# A CI job's tokens are not among these.
_INHERITED = re.compile(
    r"HOME|LANG|LC_\w+|TERM|TMPDIR|TZ|(\w+_)?C?PATH|(CUDA|NVIDIA|AUDITWHEEL|PIP|UV|SSL_CERT)_\w+"
    r"|CUDACXX|\w+_CA_BUNDLE|GIT_SSL_CAINFO|(?i:(https?|all|no)_proxy)"
    r"|SYSTEM(ROOT|DRIVE)|WINDIR|COMSPEC|PATHEXT|TE?MP|USER(NAME|PROFILE)|(LOCAL)?APPDATA"
    r"|PROGRAM(DATA|FILES.*)|PROCESSOR_ARCHITECTURE|NUMBER_OF_PROCESSORS|OS|HOME(DRIVE|PATH)"
)


def inherited_environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return inherited | limit_variables()


def _read_in_background(stream: IO[bytes]) -> "queue.Queue[bytes]":
    """Read in a thread, since Windows has no timeout for pipes. The last chunk is empty."""
    chunks: queue.Queue[bytes] = queue.Queue(maxsize=256)

    def read() -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                chunks.put(chunk)
        chunks.put(b"")

    threading.Thread(target=read, daemon=True).start()
    return chunks


class _Processes:
    """The commands that are running, each with its children."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._closed = False

    @contextmanager
    def started(
        self, argv: Sequence[str], env: Mapping[str, str], folder: PurePosixPath
    ) -> Iterator[subprocess.Popen[bytes]]:
        with self._lock:
            if self._closed:
                raise Cancelled
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            self._groups.add(process.pid)
        try:
            yield process
        finally:
            self._end(process.pid)
            process.wait()
        if self._closed:
            raise Cancelled

    def _end(self, group: int) -> None:
        self._groups.discard(group)
        end_with_children(group)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for group in list(self._groups):
            self._end(group)


@dataclass(frozen=True, kw_only=True)
class Folder:
    work: PurePosixPath
    project: PurePosixPath
    caches: PurePosixPath
    processes: _Processes
    variables: Mapping[str, str] | None = None  # in place of the inherited ones

    def module_command(self, module: str, *arguments: str) -> list[str]:
        search_path = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
        return launch_command(sys.executable, search_path, module, arguments)

    def put(self, source: Path | bytes, target: PurePosixPath) -> None:
        with replacing(Path(target)) as partial:
            if isinstance(source, bytes):
                partial.write_bytes(source)
            else:
                shutil.copyfile(source, partial)

    def unpack(self, archive: Path, target: PurePosixPath) -> None:
        with tarfile.open(archive) as members:
            refuse_long_paths(str(target), members.getnames())
            members.extractall(target, filter="tar")

    def run(
        self,
        argv: Sequence[str],
        *,
        log: Log,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> int:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        variables = {**(self.variables or inherited_environment()), **(env or {})}
        lines = LineSplitter(log)
        with self.processes.started(argv, variables, self.work) as process:
            assert process.stdout is not None
            chunks = _read_in_background(process.stdout)
            while time.monotonic() < deadline:
                chunk = None
                with suppress(queue.Empty):
                    chunk = chunks.get(timeout=0.5)
                if chunk:
                    lines.feed(chunk)
                elif chunk == b"" or process.poll() is not None:  # a stray child may hold the pipe
                    lines.finish()
                    status = process.wait()
                    return status if status >= 0 else 128 - status
        raise TimeoutError

    def get(self, source: PurePosixPath, target: Path) -> None:
        if Path(source).is_symlink() or not Path(source).is_file():
            raise FileNotFoundError(str(source))
        self.put(Path(source), PurePosixPath(target.as_posix()))

    def read(self, source: PurePosixPath) -> bytes:
        return Path(source).read_bytes()

    def ran_out_of_memory(self) -> bool:
        return False  # only a container has a record of it; the compiler shims notice a kill too

    def interact(self, argv: Sequence[str], *, env: Mapping[str, str]) -> int:
        return subprocess.call(argv, cwd=self.work, env={**inherited_environment(), **env})


@contextmanager
def _fixed_folders() -> Iterator[tuple[PurePosixPath, PurePosixPath]]:
    """The paths that a container would have, so that both engines build the same bytes."""
    project, claim = Path(PROJECT_FOLDER), Path(HOME, "owns-project")
    with locked(Path(HOME, "build.lock")):
        if not claim.exists() and project.exists() and any(project.iterdir()):
            raise UnfitEnvironment(
                f"--engine local builds in {project}, which holds files that are not its own",
                next_step="check the project out into another folder",
            )
        claim.touch()
        try:
            for folder in (Path(WORK), project):
                shutil.rmtree(folder, ignore_errors=True)  # what a killed run left
                folder.mkdir(exist_ok=True)
            yield WORK, PurePosixPath(project)
        finally:
            for folder in (Path(WORK), project):
                shutil.rmtree(folder, ignore_errors=True)
            claim.unlink()


def build_folder() -> Path:
    """Where Windows builds. Compilers see it, so it is the same in every job of a machine."""
    return cache_folder() / "build"


@contextmanager
def _windows_folders() -> Iterator[tuple[PurePosixPath, PurePosixPath]]:
    top = build_folder()
    with locked(top.with_suffix(".lock")):
        try:
            remove_tree(top)  # what a killed run left
            for name in ("work", "project"):
                (top / name).mkdir(parents=True)
            yield PurePosixPath(slashed(top), "work"), PurePosixPath(slashed(top), "project")
        finally:
            with suppress(OSError):
                remove_tree(top)


@contextmanager
def _temporary_folders() -> Iterator[tuple[PurePosixPath, PurePosixPath]]:
    with tempfile.TemporaryDirectory(prefix="manyforge-", ignore_cleanup_errors=True) as top:
        for name in ("work", "project"):
            Path(top, name).mkdir()
        yield PurePosixPath(slashed(top), "work"), PurePosixPath(slashed(top), "project")


class LocalEngine:
    isolated = False

    def __init__(self) -> None:
        if sys.platform not in ("linux", "win32"):
            raise UnfitEnvironment(
                f"--engine local needs Linux or Windows, and this is {platform.system()}",
                next_step="use --engine docker",
            )
        self._processes = _Processes()
        self._caches = cache_folder() / "local"
        self._windows_images: dict[ImageSpec, Image] = {}

    def machine(self) -> Machine:
        return this_machine()

    def has_gpu(self) -> bool:
        return gpu_present()

    def cache_place(self, cache: str) -> str:
        return str(self._caches / cache)

    def image(self, spec: ImageSpec, log: Log) -> Image:
        if spec.arch != (arch := self.machine().arch):
            raise UnfitEnvironment(
                f"--engine local cannot run {spec.arch} code on {arch}",
                next_step="use a machine with that processor, or --engine docker",
            )
        if spec.platform.is_windows:
            return self._windows_image(spec, log)
        make = build_image if spec.kind == "build" else runtime_image
        return make(spec, read_description())

    def _windows_image(self, spec: ImageSpec, log: Log) -> Image:
        # Imported late: it needs rattler, which a GPU machine may lack.
        from manyforge.engines.windows.image import windows_image

        if spec not in self._windows_images:
            self._windows_images[spec] = windows_image(spec, inherited_environment(), log)
        return self._windows_images[spec]

    @contextmanager
    def sandbox(
        self,
        image: Image,
        *,
        name: str,
        building: bool = False,
        gpu: bool = False,
        linking: bool = False,
    ) -> Iterator[Folder]:
        caches = self._caches
        for cache in ("downloads", "objects"):
            (caches / cache).mkdir(parents=True, exist_ok=True)
        fixed = _windows_folders if sys.platform == "win32" else _fixed_folders
        with fixed() if building else _temporary_folders() as (work, project):
            yield Folder(
                work=work,
                project=project,
                caches=PurePosixPath(slashed(caches)),
                processes=self._processes,
                variables=image.variables if isinstance(image, WindowsImage) else None,
            )

    def close(self) -> None:
        self._processes.close()
