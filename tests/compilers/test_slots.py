"""The order in which waiting steps get a slot."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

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


def slots_taken(config):
    with locks.slots(config) as taken:
        return taken


def start_waiting(pool, config):
    waiting = pool.submit(slots_taken, config)
    while not Path(config.cache, "slots/queue").exists():
        time.sleep(0.005)
    with locks.holding(f"{config.cache}/slots/queue"):
        assert not waiting.done()
    return waiting


def test_the_end_of_a_step_wakes_the_next_one(config, monkeypatch):
    monkeypatch.setattr(locks, "_LONGEST_SLEEP", 120)
    with ThreadPoolExecutor(1) as pool:
        with locks.slots(config):
            Path(config.cache, "slots/queue").unlink()
            waiting = start_waiting(pool, config)
        assert waiting.result(timeout=60) == 1


@pytest.mark.parametrize("has_pipes", [True, False])
def test_the_slot_of_a_killed_compile_is_found(config, monkeypatch, has_pipes):
    if not has_pipes:
        monkeypatch.setattr(os, "mkfifo", Mock(side_effect=PermissionError))
    held = locks.try_lock(f"{config.cache}/slots/0")
    with ThreadPoolExecutor(1) as pool:
        waiting = start_waiting(pool, config)
        os.close(held)
        assert waiting.result(timeout=60) == 1
