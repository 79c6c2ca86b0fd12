import pytest

from tests.run.projects import STARTED
from tests.storage.s3_server import bucket, s3_server
from tests.validation.conftest import index

__all__ = ["bucket", "index", "s3_server"]


@pytest.fixture(autouse=True)
def own_job_cache(tmp_path_factory, monkeypatch):
    """Equal projects in two tests must not find each other's results."""
    monkeypatch.setenv("MANYFORGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def no_run_outlives_its_test():
    yield
    while STARTED:
        with STARTED.pop() as process:
            process.terminate()
            if not process.stdout.closed:
                process.communicate()
