"""Environments and the download cache, with a real uv and an index that sends no ETag."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from manyforge.errors import ForgeError
from manyforge.in_container import installing
from manyforge.in_container.caches import LIMIT_VARIABLE
from manyforge.in_container.downloads import Downloads
from manyforge.in_container.environment import Virtualenv
from manyforge.in_container.precompiling import precompile
from manyforge.in_container.request import Budget, BuildOptions, BuildRequest
from tests.helpers import make_job
from tests.validation.conftest import Index

pytestmark = pytest.mark.slow
PYTHON = "{}.{}".format(*sys.version_info)
LIBRARY = "x" * 5_000_000


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "index"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = folder / self.path.strip("/")
            if not path.exists():
                return self.send_error(404)
            body = path.read_bytes() if path.is_file() else page_of(path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", f"max-age={600 * path.is_dir()}")
            self.end_headers()
            time.sleep(0.3 * ("slow" in path.name))
            return self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # uv hangs up once it has a wheel's metadata
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Index(folder, f"http://127.0.0.1:{server.server_port}/", [], {})
        server.shutdown()


def page_of(folder):
    digests = {file.name: hashlib.sha256(file.read_bytes()) for file in folder.iterdir()}
    links = (
        f'<a href="{name}#sha256={sha.hexdigest()}">{name}</a>' for name, sha in digests.items()
    )
    return "".join(links).encode()


@pytest.fixture
def downloads(tmp_path):
    return Downloads(tmp_path / "caches/downloads")


@pytest.fixture
def job(tmp_path, index):
    """Makes a job's environment, and gives its site-packages."""
    numbers = count()

    def install(*requirements, rebuild=False, **keys):
        (work := tmp_path / f"work-{next(numbers)}").mkdir()
        spec = make_job().build
        cell = replace(spec.cell, python=PYTHON, torch=keys.pop("torch", None))
        request = BuildRequest(
            name="job",
            spec=replace(spec, cell=cell, **keys),
            options=BuildOptions(epoch=0, namespace="run" * rebuild),
            budget=Budget(compilers=1, parallel=1),
            work=str(work),
            project=str(work),
            caches=str(tmp_path / "caches"),
            python=sys.executable,
            uv=str(Path(sys.executable).with_name("uv")),
            driver_stub=None,
            needed_wheels=(),
        )
        own = {"VIRTUAL_ENV": str(request.environment), "UV_CACHE_DIR": str(work / "uv")}
        environment = Virtualenv(request, {**own, "UV_DEFAULT_INDEX": index.url})
        environment.create()
        environment.install(requirements)
        precompile(request, own)
        return request.site_packages

    return install


def test_a_jobs_files_are_its_own(job, index, downloads):
    index.add("dep", files={"dep/__init__.py": "A = 1", "dep/libbig.so": LIBRARY})
    first = job("dep")
    archives = downloads.archives()
    for path in (first / "dep").iterdir():
        assert not path.is_symlink() and path.stat().st_nlink == 1
        path.write_text("changed")
    assert (job("dep") / "dep/libbig.so").read_text() == LIBRARY
    assert downloads.archives() == archives


@pytest.mark.parametrize("damage", ["edit", "add", "remove", "remove the metadata"])
def test_what_was_changed_in_the_cache_itself_is_downloaded_again(job, index, downloads, damage):
    index.add("dep", files={"dep/__init__.py": "A = 1"})
    job("dep")
    (archive,) = downloads.archives()
    {
        "edit": lambda: (archive / "dep/__init__.py").write_text("A = 2"),
        "add": lambda: (archive / "dep/more.py").write_text(""),
        "remove": (archive / "dep/__init__.py").unlink,
        "remove the metadata": lambda: shutil.rmtree(archive / "dep-1.0.dist-info"),
    }[damage]()
    found = {path.name: path.read_text() for path in (job("dep") / "dep").iterdir()}
    assert found == {"__init__.py": "A = 1"}


def test_a_rebuild_downloads_only_what_has_changed(job, index, downloads):
    for name in ("same", "replaced", "newer"):
        index.add(name, files={f"{name}.py": "A = 1"})
    job("same", "replaced", "newer", rebuild=True)
    index.add("replaced", files={"replaced.py": "A = 2"})
    index.add("newer", "2.0", files={"newer.py": "A = 2"})
    for _ in range(2):
        site = job("same", "replaced", "newer", rebuild=True)
        assert {(site / f"{name}.py").read_text() for name in ("replaced", "newer")} == {"A = 2"}
        assert len(downloads.archives()) == 5


def test_the_cache_keeps_its_size_by_dropping_what_was_used_longest_ago(
    job, index, downloads, monkeypatch
):
    monkeypatch.setenv(LIMIT_VARIABLE, "12000000")
    for name in "abc":
        index.add(name, files={f"{name}.so": LIBRARY})
    for name in "abac":
        job(name)
    assert sorted(file.name for file in downloads.uv_cache.glob("archive*/*/*.so")) == [
        "a.so",
        "c.so",
    ]
    assert (job("b") / "b.so").read_text() == LIBRARY


def test_nothing_is_pruned_under_an_install(job, index, downloads):
    index.add("dep")
    job("dep")
    with downloads.in_use():
        pruning = threading.Thread(
            target=downloads.prune, kwargs={"older_than": None, "max_size": 0}
        )
        pruning.start()
        pruning.join(0.3)
        assert downloads.archives()
    pruning.join()
    assert not downloads.archives()


def test_a_job_waits_for_disk_space_that_another_holds(job, index, downloads, monkeypatch, capfd):
    index.add("dep", files={"dep.so": LIBRARY})
    other = downloads.holding("copies", shared=True)
    other.__enter__()
    disk = SimpleNamespace(free=0)

    def the_other_job_ends(_seconds):
        other.__exit__(None, None, None)
        disk.free = 10**12

    monkeypatch.setattr(installing, "_LARGE_COPY", 1)
    monkeypatch.setattr(installing, "time", SimpleNamespace(sleep=the_other_job_ends))
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: disk)
    assert (job("dep") / "dep.so").is_file() and disk.free
    assert "waiting for another job" in capfd.readouterr().out
    os.close(installing._held.pop())


def test_jobs_that_begin_together_download_torchs_libraries_once(job, index, downloads):
    index.add("torch", "2.6.0", requires=["slow"])
    index.add("slow", files={"slow/libbig.so": LIBRARY})
    with ThreadPoolExecutor(3) as pool:
        sites = list(pool.map(lambda _: job(torch="2.6.0"), range(3)))
    assert all((site / "slow/libbig.so").read_text() == LIBRARY for site in sites)
    assert len(downloads.archives_with("slow")) == 1


def imported_from(site):
    """What torch says, and whether Python had to compile it."""
    command = [site.parents[2] / "bin/python", "-Iv", "-c", "import torch; print(torch.A)"]
    said = subprocess.run(command, capture_output=True, text=True, check=True)
    return said.stdout.strip(), f"code object from {site}/torch/__init__.py" in said.stderr


def test_torchs_bytecode_is_kept_for_the_same_wheel_and_without_a_builds_edits(job, index):
    imports = "import pathlib, sys; pathlib.Path(sys.prefix, 'imported').touch()\n"
    for version in "67":
        index.add("torch", f"2.{version}.0", files={"torch/__init__.py": f"{imports}A = {version}"})
    first = job(torch="2.6.0")
    assert (first.parents[2] / "imported").exists()
    (first / "torch/__init__.py").write_text(f"{imports}A = 0")
    assert imported_from(first) == ("0", True)
    second = job(torch="2.6.0")
    assert not (second.parents[2] / "imported").exists()
    assert imported_from(second) == ("6", False)
    assert imported_from(job(torch="2.7.0")) == ("7", False)


def test_the_import_that_compiles_torch_also_tells_what_it_was_built_for(job, index, downloads):
    files = {
        "torch/__init__.py": "from . import version\n__version__ = '2.6.0'\n"
        "def compiled_with_cxx11_abi(): return 1",
        "torch/version.py": "cuda = '12.4'",
        "torch/utils/cpp_extension.py": "",
    }
    index.add("torch", "2.6.0", files=files)
    job(torch="2.6.0")
    (kept,) = downloads.folder.glob("torch-facts-*/*.json")
    facts = {"version": "2.6.0", "cuda": "12.4", "hip": None, "xpu": None, "cxx11_abi": True}
    assert json.loads(kept.read_bytes()) == facts


def test_a_build_tool_from_torchs_index_gives_way_to_the_usual_one(job, index):
    own = replace(index, folder=index.folder / "cu124")
    own.add("torch", "2.6.0", requires=["setuptools<82"])
    own.add("setuptools", "70.2.0")
    for version in ("80.0", "82.0"):
        index.add("setuptools", version)
    site = job("setuptools", torch="2.6.0", torch_index=f"{index.url}cu124/")
    assert [path.stem for path in site.glob("setuptools-*")] == ["setuptools-80.0"]


def test_a_requirement_that_does_not_exist_fails_the_job(job):
    with pytest.raises(ForgeError, match="installing the build requirements"):
        job("absent")
