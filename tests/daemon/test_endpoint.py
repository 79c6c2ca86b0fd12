import hashlib
import json
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from manyforge.daemon.connection import connect
from manyforge.daemon.endpoint import DEFAULT_ADDRESS, choose_endpoint
from manyforge.errors import UnfitEnvironment
from tests.helpers import write_files

ARM_MACHINE = {"ApiVersion": "1.44", "Architecture": "arm64", "NCPU": 7, "MemTotal": 5 << 30}


@pytest.fixture
def contexts(tmp_path, monkeypatch):
    """Writes a Docker configuration: the current context, and each context's address."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    def write(current, **addresses):
        files = {"config.json": json.dumps({"currentContext": current})}
        for name, address in addresses.items():
            meta = {"Name": name, "Metadata": {}, "Endpoints": {"docker": {"Host": address}}}
            folder = hashlib.sha256(name.encode()).hexdigest()
            files[f"contexts/meta/{folder}/meta.json"] = json.dumps(meta)
        write_files(tmp_path, files)

    return write


@pytest.fixture
def served():
    """A socket that gives one answer to every question, and that answer."""
    answer = dict(ARM_MACHINE)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(answer).encode())

    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # a socket's path must be short
        socketserver.UnixStreamServer(f"{folder}/socket", Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"unix://{folder}/socket", answer
        server.shutdown()


def test_the_current_context_is_the_daemon_that_answers(contexts, served, monkeypatch):
    contexts("rootless", rootless=served[0])
    monkeypatch.setenv("HTTP_PROXY", "unreadable://")
    daemon = connect()
    assert (daemon.arch, daemon.cores, daemon.memory) == ("aarch64", 7, 5 << 30)
    assert "context 'rootless'" in str(daemon.endpoint)


def test_variables_outrank_the_current_context(contexts, monkeypatch):
    contexts("a", a="unix:///a", b="unix:///b")
    assert choose_endpoint().address == "unix:///a"
    monkeypatch.setenv("DOCKER_CONTEXT", "b")
    assert choose_endpoint().address == "unix:///b"
    monkeypatch.setenv("DOCKER_CONTEXT", "default")
    assert choose_endpoint().address == DEFAULT_ADDRESS
    monkeypatch.setenv("DOCKER_HOST", "unix:///c")
    assert choose_endpoint().address == "unix:///c"


def test_a_context_that_does_not_exist_never_falls_back_to_the_default_daemon(contexts):
    contexts("gone")
    with pytest.raises(UnfitEnvironment, match="context 'gone'"):
        connect()


def test_a_dead_endpoint_is_named_with_the_reason_for_choosing_it(contexts, tmp_path):
    contexts("stopped", stopped=f"unix://{tmp_path}/s")
    with pytest.raises(UnfitEnvironment) as caught:
        connect()
    assert f"unix://{tmp_path}/s (Docker context 'stopped', current in" in caught.value.cause


@pytest.mark.parametrize("address", ["nonsense://x", "tcp://", "unix:///no/such/socket"])
def test_a_bad_docker_host_is_quoted(contexts, monkeypatch, address):
    monkeypatch.setenv("DOCKER_HOST", address)
    with pytest.raises(UnfitEnvironment) as caught:
        connect()
    assert f"{address} (from DOCKER_HOST)" in caught.value.cause


def test_a_daemon_for_windows_containers_is_refused(contexts, served):
    contexts("windows", windows=served[0])
    served[1]["OSType"] = "windows"
    with pytest.raises(UnfitEnvironment, match="windows containers"):
        connect()


@pytest.mark.parametrize(
    ("facts", "has_gpu", "driver"),
    [
        ({}, False, ""),
        ({"Runtimes": {"nvidia": {}}}, True, ""),
        ({"DiscoveredDevices": [{"ID": "nvidia.com/gpu=all"}]}, True, "cdi"),
        ({"Components": [{"Name": "Podman Engine", "Version": "5.8.0"}]}, False, "cdi"),
    ],
)
def test_gpus_are_asked_for_in_the_way_that_the_daemon_knows(
    contexts, served, facts, has_gpu, driver
):
    contexts("far", far=served[0])
    served[1].update(facts)
    daemon = connect()
    assert (daemon.offers_gpu(), daemon.gpu_requests()[0].driver) == (has_gpu, driver)


def test_a_podman_that_cannot_commit_an_image_is_refused_by_name(contexts, served):
    contexts("old", old=served[0])
    served[1]["Components"] = [{"Name": "Podman Engine", "Version": "4.3.1"}]
    with pytest.raises(UnfitEnvironment, match=r"is Podman 4\.3\.1"):
        connect()


def test_each_thread_has_a_client_of_its_own(contexts, served):
    contexts("one", one=served[0])
    daemon, others = connect(), []
    thread = threading.Thread(target=lambda: others.append(daemon.api))
    thread.start()
    thread.join()
    assert daemon.api is daemon.api
    assert daemon.api is not others[0]
