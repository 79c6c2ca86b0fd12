"""A daemon's certificates, made with openssl and without `keyUsage`, as many were."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from urllib3.util import create_urllib3_context

from manyforge.daemon.connection import connect
from manyforge.errors import UnfitEnvironment

pytestmark = pytest.mark.slow

CERTIFICATES = """
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
for ca in ca other; do openssl req -x509 $key -subj /CN=$ca -keyout $ca.key -out $ca.pem; done
openssl req $key -subj /CN=daemon -keyout key.pem | openssl x509 -req -CA ca.pem -CAkey ca.key \\
    -set_serial 1 -extfile <(echo subjectAltName=IP:127.0.0.1) -out cert.pem
"""
FACTS = {"ApiVersion": "1.45", "ID": "made-up", "Architecture": "x86_64", "NCPU": 1, "MemTotal": 1}


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(FACTS).encode())


def as_in_python_3_13(**options):
    context = create_urllib3_context(**options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


def test_what_docker_accepts_is_accepted_and_a_strangers_is_named(tmp_path, monkeypatch):
    subprocess.run(["bash", "-ec", CERTIFICATES], cwd=tmp_path, check=True, capture_output=True)
    for module in ("urllib3.connection", "manyforge.daemon.connection"):
        monkeypatch.setattr(f"{module}.create_urllib3_context", as_in_python_3_13)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Answers) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        monkeypatch.setenv("DOCKER_CERT_PATH", str(tmp_path))
        try:
            assert connect().info["ID"] == "made-up"
            (tmp_path / "other.pem").replace(tmp_path / "ca.pem")
            with pytest.raises(UnfitEnvironment, match="certificate verify failed") as caught:
                connect()
            assert "DOCKER_CERT_PATH" in caught.value.next_step
        finally:
            server.shutdown()
