import os
import sys
import tarfile
import threading
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.helpers import make_job, write_files
from tests.validation.making import PYTHON, wheel


@dataclass
class Index:
    folder: Path
    url: str
    asked: list
    headers: dict

    def add(self, name, version="1.0", files=None, **options):
        options.setdefault("tag", "py3-none-any")
        return wheel(self.folder / name, files, name=name, version=version, **options)


@pytest.fixture
def index(tmp_path):
    """A package index on loopback: the server's folder listings are its pages."""
    folder, asked = tmp_path / "index", []
    headers = {}
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            for name, value in headers.items():
                self.send_header(name, value)
            super().end_headers()

        def log_message(self, *arguments):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Index(folder, f"http://127.0.0.1:{server.server_port}/", asked, headers)
        server.shutdown()


@pytest.fixture
def offline(index, monkeypatch):
    """The test's index is the only one that installers know."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    return index


@pytest.fixture
def installer(request, monkeypatch):
    """uv, unless a test asks for pip: then the machine has no uv."""
    name = getattr(request, "param", "uv")
    tools = [str(Path(sys.executable).parent)] if name == "uv" else []
    monkeypatch.setenv("PATH", os.pathsep.join([*tools, "/usr/bin", "/bin"]))
    return name


def validator(engine, tmp_path):
    from manyforge.validation.job import validate_wheels

    def validate(wheel, *, needed=(), source=None, gpu="off", log=print, indexes=None, **job):
        packed = tmp_path / "source.tar" if source else None
        if packed:
            with tarfile.open(packed, "w") as archive:
                archive.add(write_files(tmp_path / "source", source), ".")
        stages = [
            need if isinstance(need, tuple) else (make_job("core"), [need]) for need in needed
        ]
        return validate_wheels(
            engine,
            make_job(**{"python": PYTHON, **job}).validation,
            [wheel],
            name="wheel_cp311",
            needed=[(other.validation.runtime, wheels) for other, wheels in stages],
            source=packed,
            gpu=gpu,
            log=log,
            indexes=indexes,
        )

    return validate


@pytest.fixture
def locally(offline, installer, tmp_path):
    from manyforge.engines.local import LocalEngine

    with closing(LocalEngine()) as engine:
        yield validator(engine, tmp_path)


@pytest.fixture
def in_container(engine, tmp_path):
    return validator(engine, tmp_path)
