import pytest


@pytest.fixture(autouse=True)
def own_job_cache(tmp_path_factory, monkeypatch):
    """Equal projects in two tests must not find each other's results."""
    monkeypatch.setenv("MANYFORGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
