"""moto's S3 server on loopback, with a way to make chosen requests fail."""

import itertools
import logging
import threading
from contextlib import contextmanager

import pytest

_numbers = itertools.count()


class S3Server:
    def __init__(self):
        from moto.server import create_backend_app

        self._moto = create_backend_app("s3")
        self._lock = threading.Lock()
        self.url = ""
        self.requests = []
        # Given method, path and the WSGI environment; answers (status, code) to fail the request.
        self.fault = None

    def __call__(self, environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append((method, path))
        if failure := self.fault and self.fault(method, path, environ):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{failure[0]} Failed", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{failure[1]}</Code><Message>No</Message></Error>".encode()]
        # S3 tests a condition and writes in one step; moto does so in two.
        with self._lock:
            return list(self._moto(environ, start_response))


@contextmanager
def serving(application):
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class Bucket:
    def __init__(self, server):
        import boto3

        self.server = server
        self.endpoint = server.url
        self.name = f"bucket-{next(_numbers)}"
        self.url = f"s3://{self.name}/whl"
        self.client = boto3.client("s3", endpoint_url=server.url)
        self.client.create_bucket(Bucket=self.name)


@pytest.fixture(scope="session")
def s3_server():
    server = S3Server()
    with serving(server) as server.url:
        yield server


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    from tenacity import wait_none

    variables = {
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": s3_server.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "no-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "no-credentials"),
        "no_proxy": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("manyforge.storage.s3.PAUSE", wait_none())
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    s3_server.fault = None
    made = Bucket(s3_server)
    s3_server.requests.clear()
    return made
