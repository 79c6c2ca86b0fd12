"""Stand-ins for a daemon that would deadlock, and for one that has."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import requests
from docker import APIClient
from docker.errors import APIError

from manyforge.daemon import connection, containers
from manyforge.daemon.containers import remove_container, start_container
from manyforge.errors import UnfitEnvironment


def api_of(version, **calls):
    return SimpleNamespace(api_version=version, timeout=1, **calls)


def test_on_docker_20_containers_join_and_leave_in_turn_and_are_deleted_side_by_side():
    inside, seen, deleting = [], [], threading.Barrier(4, timeout=30)

    def change_network(name):
        inside.append(name)
        time.sleep(0.01)
        seen.append(list(inside))
        inside.remove(name)

    def job(name):
        api = api_of(
            "1.41",
            start=change_network,
            kill=change_network,
            remove_container=lambda *_, **__: deleting.wait(),
        )
        start_container(api, name)
        remove_container(api, name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, "abcd"))
    assert sorted(seen) == [[name] for name in "aabbccdd"]


def test_later_daemons_start_containers_side_by_side():
    starting = threading.Barrier(4, timeout=30)
    api = api_of("1.42", start=lambda _: starting.wait())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start_container, [api] * 4, "abcd"))
    assert not starting.broken


def test_a_container_that_has_ended_is_still_removed():
    def refuse(name):
        raise APIError(f"{name} is not running")

    removed = []
    api = api_of("1.41", kill=refuse, remove_container=lambda name, **_: removed.append(name))
    remove_container(api, "a")
    assert removed == ["a"]


@pytest.fixture
def silent(monkeypatch):
    """The address of a port that takes connections and never answers."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"


def test_removal_gives_up_on_a_hanging_daemon_and_frees_the_turn(silent, monkeypatch):
    monkeypatch.setattr(containers, "_KILL_SECONDS", 0.1)
    with APIClient(silent, version="1.41", timeout=30) as api:
        with pytest.raises(requests.ReadTimeout, match=r"timeout=0\.1"):
            remove_container(api, "a")
        assert api.timeout == 30
    assert not containers._changing_networks.locked()


def test_a_hanging_daemon_is_told_from_an_absent_one(silent, monkeypatch):
    monkeypatch.setattr(connection, "GREETING_TIMEOUT", 0.1)
    monkeypatch.setenv("DOCKER_HOST", silent)
    with pytest.raises(UnfitEnvironment) as raised:
        connection.connect()
    assert "restart it" in raised.value.next_step
