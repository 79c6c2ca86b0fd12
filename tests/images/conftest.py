import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from docker.errors import NotFound

from manyforge.daemon.connection import connect
from manyforge.host import host_access
from manyforge.images import base_rootfs
from manyforge.images.archives import TarEntry, image_archive
from manyforge.images.conda import CondaChannel
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.maker import ImageMaker
from manyforge.images.prune import prune
from manyforge.images.registry import Registries
from manyforge.model.platform import Platform


@pytest.fixture(scope="session")
def daemon(docker_client):
    return connect()


@pytest.fixture
def maker(daemon):
    with closing(ImageMaker(daemon)) as maker:
        yield maker


@pytest.fixture(scope="session")
def shell(daemon):
    """Runs a script in an image, with only the image's own variables, and returns its output."""
    with closing(LayerBuilder(daemon, host_access())) as builder:

        def run(image, script):
            status, output = builder.ask(image.id, f"set -e; cd /tmp\n{script}", arch=daemon.arch)
            assert status == 0, output
            return output

        yield run


@pytest.fixture
def own_images(daemon):
    """Images that are removed after the test. `load` makes one from a tar file of its root."""

    class Own(list):
        def load(self, name, root, arch=daemon.arch):
            list(daemon.api.load_image(image_archive(name, root, arch)))
            self.append(name)
            return name

    names = Own()
    yield names
    for name in reversed(names):
        with suppress(NotFound):
            if name.startswith(("manyforge-build:", "manyforge-runtime:")):
                prune(daemon.api, patterns=[name])
            else:
                daemon.api.remove_image(name)


@pytest.fixture(scope="session")
def small_system(daemon):
    """Files of an image that knows nothing of manyforge: glibc, bash and coreutils in /usr."""
    channel = CondaChannel(host_access(), Platform(daemon.arch))
    shell = [
        replace(entry, path=entry.path.replace("opt/manyforge/seed", "usr"))
        for entry in base_rootfs.shell_entries(channel)
    ]
    files = [
        *base_rootfs.glibc_entries(channel),
        *shell,
        TarEntry("usr/bin/sh", link="bash"),
    ]
    return [entry for entry in files if not entry.path.startswith("opt/")]


@dataclass(frozen=True)
class Registry:
    address: str
    folder: Path


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "config.yml").write_text(
        "version: 0.1\n"
        f"storage: {{filesystem: {{rootdirectory: '{folder}'}}}}\n"
        f"http: {{addr: '127.0.0.1:{port}'}}\n"
    )
    with (folder / "log").open("w") as log:
        command = ["docker-registry", "serve", folder / "config.yml"]
        server = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        while not _listens(port):
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.05)
        yield Registry(f"127.0.0.1:{port}", folder)
    finally:
        server.terminate()
        server.wait()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def entries_of(folder, place):
    for path in sorted(folder.rglob("*")):
        name = f"{place}/{path.relative_to(folder)}"
        if path.is_symlink():
            yield TarEntry(name, link=str(path.readlink()))
        elif path.is_file():
            yield TarEntry(name, path.read_bytes())


@pytest.fixture(scope="session")
def vendors_image(daemon, registry, small_system, engine, usual_image):
    """Serves a small system with these files under an image's name, and gives the mirror's."""
    with engine.sandbox(usual_image, name="gcc-runtime") as sandbox:
        copy = sandbox.work / "copy"  # compilers need it, and every real base has it
        assert sandbox.run(["cp", "-L", "/usr/lib64/libgcc_s.so.1", str(copy)], log=print) == 0
        gcc_runtime = TarEntry("usr/lib64/libgcc_s.so.1", sandbox.read(copy))

    @contextmanager
    def serve(on_the_hub, entries):
        name = f"{registry.address}/hub/{on_the_hub}"
        root = base_rootfs.root_archive([*small_system, gcc_runtime, *entries])
        list(daemon.api.load_image(image_archive(name, root, daemon.arch)))
        Registries(daemon, lambda: None).push(name, log=print)
        daemon.api.remove_image(name)
        try:
            yield f"{registry.address}/hub"
        finally:
            with suppress(NotFound):
                daemon.api.remove_image(name, force=True)

    return serve
