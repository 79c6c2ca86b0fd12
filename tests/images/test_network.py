import os
import secrets
import socket
from contextlib import closing

import pytest

from manyforge.errors import UsageError
from manyforge.host import HostAccess
from manyforge.images.maker import ImageMaker
from manyforge.images.network import choose_network, index_addresses


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()


def test_containers_must_reach_the_proxy_unless_the_index_is_exempt():
    env = {
        "CONDA_CHANNEL_ALIAS": "https://mirror.invalid/conda",
        "PIP_INDEX_URL": "https://inside.invalid:8443/simple",
        "https_proxy": "proxy.invalid:3128",
        "no_proxy": "inside.invalid",
    }
    found = index_addresses(HostAccess(env=env))
    assert found == [("proxy.invalid", 3128), ("inside.invalid", 8443)]


@pytest.mark.parametrize("working", [None, "host"])
def test_a_network_that_works_is_remembered(listener, working):
    daemon = secrets.token_hex()
    assert choose_network(daemon, [listener], lambda _, network: network == working) == working
    assert choose_network(daemon, [listener], lambda *_: pytest.fail("asked again")) == working


def test_a_failure_is_not_remembered(listener):
    daemon = secrets.token_hex()
    assert choose_network(daemon, [listener], lambda *_: False) is None
    assert choose_network(daemon, [listener], lambda _, network: network == "host") == "host"


@pytest.mark.docker
def test_an_index_that_only_the_host_reaches_moves_containers_to_its_network(
    daemon, usual_image, listener, monkeypatch
):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    for name in ("CONDA_CHANNEL_ALIAS", "UV_DEFAULT_INDEX"):
        monkeypatch.setenv(name, "http://{}:{}".format(*listener))
    notes = []
    with closing(ImageMaker(daemon, notify=notes.append)) as maker:
        assert maker.network(usual_image) == maker.network(usual_image) == "host"
    assert len(notes) == 1 and "--network" in notes[0]
    assert ImageMaker(daemon, network="bridge").network(usual_image) == "bridge"


@pytest.mark.docker
def test_an_unknown_network_is_refused_with_the_known_ones(daemon):
    with pytest.raises(UsageError, match="'no such'") as caught:
        ImageMaker(daemon, network="no such")
    assert "host" in caught.value.next_step
