"""The real daemon behind a TLS port and behind sshd, and a stand-in for the containerd store."""

import json
import os
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

import pytest
import trustme

from manyforge.daemon.connection import Daemon, connect
from manyforge.engines.docker.engine import DockerEngine
from manyforge.errors import UnfitEnvironment
from manyforge.host import host_access
from manyforge.images.base import Bases
from manyforge.images.layer_builder import LayerBuilder
from manyforge.images.layer_plan import plan_layers
from manyforge.model.image import ImageSpec
from manyforge.model.platform import Platform
from tests.helpers import write_files
from tests.run.forwarder import Forwarder
from tests.run.projects import wait_until
from tests.storage.s3_server import serving


def assert_works(image):
    lines = []
    with closing(DockerEngine()) as engine, engine.sandbox(image, name="transport") as box:
        box.put(b"there and back", box.work / "file")
        assert box.run(["sh", "-c", f"cat {box.work}/file; exit 3"], log=lines.append) == 3
        assert lines == [box.read(box.work / "file").decode()]
        with pytest.raises(TimeoutError):
            box.run(["sleep", "600"], log=print, timeout=1)


@pytest.mark.docker
def test_a_tls_daemon_is_reached_past_the_hosts_proxy_and_ca_bundle(
    engine, usual_image, tmp_path, monkeypatch
):
    authority, server = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    client = authority.issue_cert("client.example")
    files = {"ca.pem": authority.cert_pem, "key.pem": client.private_key_pem}
    files |= {"cert.pem": client.cert_chain_pems[0], "other.pem": trustme.CA().cert_pem}
    write_files(tmp_path, {name: pem.bytes() for name, pem in files.items()})
    path = engine.daemon.endpoint.address.removeprefix("unix://")
    with closing(Forwarder(path, tls=server)) as port, monkeypatch.context() as patch:
        monkeypatch.setenv("DOCKER_HOST", port.url)
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
        patch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "other.pem"))
        patch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
        patch.setenv("no_proxy", "")
        assert connect().info["ID"] == engine.daemon.info["ID"]
        patch.undo()
        assert_works(usual_image)


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    """Its port. The ssh on PATH has the key, and reads none of the user's settings."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    files = {
        "server": f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {tmp_path}/host
            AuthorizedKeysFile {tmp_path}/user.pub
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            StrictModes no
            PidFile none
            SetEnv PATH={Path(shutil.which("docker")).parent}:/usr/bin:/bin
        """,
        "client": f"IdentityFile {tmp_path}/user\nUserKnownHostsFile {tmp_path}/known\n",
        "passwd": f"tester:x:1000:1000::{tmp_path}:/bin/sh\n",
        "known": f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}",
        "bin/ssh": f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/client "$@"\n',
    }
    (write_files(tmp_path, files) / "bin/ssh").chmod(0o755)
    # As a user that exists only for it, sshd needs no account or folder of the host.
    private = ["unshare", "--map-user=1000", "--map-group=1000", "--mount", "--keep-caps"]
    private += ["sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', tmp_path / "passwd"]
    command = [
        *private,
        shutil.which("sshd"),
        "-D",
        "-E",
        tmp_path / "log",
        "-f",
        tmp_path / "server",
    ]
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    with subprocess.Popen(command) as server:
        log = tmp_path / "log"
        wait_until(lambda: log.exists() and "listening" in log.read_text(), server, seconds=30)
        yield port
        server.terminate()


@pytest.mark.docker
@pytest.mark.exhaustive
def test_a_daemon_behind_ssh_is_reached_and_a_refusal_is_quoted(
    usual_image, sshd, tmp_path, monkeypatch
):
    monkeypatch.setenv("DOCKER_HOST", f"ssh://tester@127.0.0.1:{sshd}")
    assert_works(usual_image)
    (tmp_path / "user.pub").write_text("")
    with pytest.raises(UnfitEnvironment, match="Permission denied"):
        connect()


@pytest.mark.docker
def test_a_gpu_that_the_daemon_only_lists_is_no_gpu(usual_image, monkeypatch):
    monkeypatch.setattr(Daemon, "offers_gpu", lambda self: True)
    notices = []
    with closing(DockerEngine(notify=notices.append)) as engine:
        assert not engine.has_gpu() and not engine.has_gpu()
    [notice] = notices
    assert "no container can use it" in notice


@pytest.mark.slow
def test_each_processor_gets_its_own_variant_of_a_base_in_the_containerd_store(
    tmp_path, monkeypatch
):
    """As in moby's daemon/containerd/image_inspect.go."""

    def answer(request, start_response):
        start_response("200 OK", [])
        if "/images/" not in request["PATH_INFO"]:
            facts = {"ApiVersion": "1.49", "Architecture": "x86_64", "NCPU": 1, "MemTotal": 1}
            return [json.dumps(facts).encode()]
        asked = [json.loads(text) for text in parse_qs(request["QUERY_STRING"]).get("platform", ())]
        arch = asked[0]["architecture"] if asked else "amd64"
        details = {"Id": f"sha256:{arch if asked else 'index'}", "Architecture": arch}
        details |= {"RepoDigests": ["base@sha256:index"], "Config": {"Env": [f"FOR={arch}"]}}
        return [json.dumps(details).encode()]

    monkeypatch.setattr(LayerBuilder, "ask", lambda *_, arch: (0, f"libc glibc 2.28\non {arch}"))
    with serving(answer) as url:
        monkeypatch.setenv("DOCKER_HOST", url.replace("http:", "tcp:"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        daemon = connect()
        bases = Bases(daemon, LayerBuilder(daemon, host_access()))
        intel, arm = (bases.resolve("base", arch, pytest.fail) for arch in ("x86_64", "aarch64"))
    assert (arm.id, arm.env, intel.env) == ("sha256:index", {"FOR": "arm64"}, {"FOR": "amd64"})
    assert arm.inspection.endswith("on aarch64")
    first_steps = {
        plan_layers(ImageSpec(kind="build", platform=Platform(arch), base="base"), base)
        .steps[0]
        .name
        for arch, base in (("x86_64", intel), ("aarch64", arm))
    }
    assert len(first_steps) == 2
