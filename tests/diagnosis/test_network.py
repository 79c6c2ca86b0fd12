"""Certificate and proxy failures of the real installers, against servers on loopback."""

import http.server
import os
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from werkzeug.serving import make_ssl_devcert

from tests.diagnosis.reading import failure_of

pytestmark = pytest.mark.slow

FETCH = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
CLIENTS = {
    "pip": [sys.executable, "-m", "pip", "download", "--retries=1", "lib", "--index-url"],
    "uv": [Path(sys.executable).with_name("uv"), "pip", "install", "--target=.", "lib", "-i"],
    "urllib": [sys.executable, "-c", FETCH],
    "git": ["git", "ls-remote"],
}


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)


@contextmanager
def serving(certificate=None):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def log_of(client, address, folder, **variables):
    env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "HOME": str(folder),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_NO_CONFIG": "1",
        "UV_HTTP_RETRIES": "0",
        "GIT_CONFIG_NOSYSTEM": "1",
    }
    done = subprocess.run(
        [*CLIENTS[client], f"https://{address}/simple"],
        cwd=folder,
        env=env | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.stdout + "cleaning up\n" * 30


@pytest.mark.parametrize("client", CLIENTS)
def test_an_unknown_certificate_authority_is_explained(client, tmp_path):
    with serving(make_ssl_devcert(str(tmp_path / "server"), host="localhost")) as address:
        log = log_of(client, address, tmp_path)
    assert "SSL_CERT_FILE" in failure_of(log).next_step, log


@pytest.mark.parametrize("client", CLIENTS)
def test_a_proxy_that_refuses_is_explained(client, tmp_path):
    with serving() as address:
        log = log_of(client, address, tmp_path, https_proxy=f"http://{address}")
    assert "the proxy did not let" in failure_of(log).next_step, log
