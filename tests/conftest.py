import contextlib
import os
import secrets
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A shell makes its background jobs ignore Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes the tests of the daemon in turn, while another takes the rest.

    The compiler cache's tests keep to their own containers, so they can join the rest.
    """
    for item in items:
        if item.get_closest_marker("docker") and item.path.parent.name != "compilers":
            item.add_marker(pytest.mark.xdist_group("docker"))


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Keep the developer's variables and caches out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("MANYFORGE_", "GITHUB_", "GITLAB_", "AWS_", "TARGET_BRANCH")):
                patch.delenv(name)
        patch.setenv("MANYFORGE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MANYFORGE_OBJECTS_VOLUME", f"manyforge-test-{secrets.token_hex(4)}")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def docker_client(own_environment):
    import docker

    try:
        client = docker.from_env()
        client.ping()
    except Exception as error:
        pytest.fail(
            f"This test needs a Docker daemon: {error}\nStart one, or run `make test-fast`.",
            pytrace=False,
        )
    yield client
    with contextlib.suppress(docker.errors.APIError):
        client.api.remove_volume(os.environ["MANYFORGE_OBJECTS_VOLUME"])


@pytest.fixture(autouse=True)
def daemon_for_docker_tests(request):
    if request.node.get_closest_marker("docker"):
        request.getfixturevalue("docker_client")


@pytest.fixture(scope="session")
def engine(docker_client):
    from manyforge.engines.docker.engine import DockerEngine

    engine = DockerEngine()
    yield engine
    engine.close()


@pytest.fixture(scope="session")
def usual_image(engine):
    from tests.helpers import USUAL_IMAGE

    return engine.image(USUAL_IMAGE, print)
