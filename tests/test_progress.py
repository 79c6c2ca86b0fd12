import json
import time

import pytest

from manyforge.cli import progress


@pytest.fixture
def heartbeat(capsys, monkeypatch):
    monkeypatch.setattr(progress, "HEARTBEAT_SECONDS", 0.01)

    def first(log_format):
        shown = progress.PlainProgress(log_format, verbose=False)
        shown.step("core", "image")
        shown.line("core", "\x1b[1madding GCC 11\x1b[0m")
        shown.line("core", "")
        capsys.readouterr()
        with shown.shown():
            while not (text := capsys.readouterr().err):
                time.sleep(0.01)
        return text.splitlines()[0]

    return first


def test_a_heartbeat_says_what_a_long_step_is_doing(heartbeat):
    line = heartbeat("console")
    assert "[core] still at image (" in line and line.endswith(" into the job): adding GCC 11")


def test_so_does_its_json_form(heartbeat):
    event = json.loads(heartbeat("json"))
    assert (event["event"], event["step"]) == ("heartbeat", "image")
    assert event["last_line"] == "adding GCC 11" and event["seconds"] >= 0
