"""The order in which waiting steps get a slot."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from manyforge.compilers import locks
from manyforge.compilers.config import Config


@pytest.fixture
def config(tmp_path):
    return Config(cache=str(tmp_path), work=str(tmp_path), python="")


def tickets(config):
    return list(Path(config.cache, "slots/tickets").iterdir())


def test_steps_go_in_order_but_for_one_that_gives_way(config):
    order = []

    def step(name):
        with locks.slots(config, gives_way=name == "last"):
            order.append(name)

    with ThreadPoolExecutor(4) as pool, locks.slots(config):
        for count, name in enumerate(["last", "a", "b", "c"], 1):
            pool.submit(step, name)
            while sum(locks.is_held(str(ticket)) for ticket in tickets(config)) < count:
                time.sleep(0.005)
        assert not locks.has_idle_slot(config._replace(slots=2))
    assert order == ["a", "b", "c", "last"]
    assert not tickets(config)


def test_the_ticket_of_a_killed_compile_holds_nothing_up(config):
    Path(config.cache, "slots/tickets").mkdir(parents=True)
    Path(config.cache, "slots/tickets/1-killed").touch()
    assert locks.has_idle_slot(config)
    with locks.slots(config) as taken:
        assert taken == 1 and not tickets(config)
