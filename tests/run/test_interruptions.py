"""Ctrl-C, a kill, and a second run at the same time."""

import signal

import pytest

from tests.run.projects import (
    NATIVE,
    PURE,
    containers_of,
    files_in,
    log_of,
    project,
    run,
    start,
    statuses,
    under,
    wait_until,
)

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]

SETTINGS = """
    pass-env = []
    [stage.quick]
    [stage.slow]
    path = "slow"
    pass-env = ["NAP"]
    before-build = 'echo "nap of $NAP"; sleep $NAP'
"""


def napping(folder, monkeypatch):
    """A run with one job done and one in the middle of its build."""
    project(folder, PURE | under("slow", PURE, plain="other"), SETTINGS)
    monkeypatch.setenv("NAP", "600")
    process = start(folder, "--no-validate")
    wait_until(lambda: "\nnap of " in log_of(folder, "slow_cp311"), process)
    wait_until(lambda: statuses(folder)["quick_cp311"] in ("built", "cached"), process)
    return process


def test_a_signal_removes_this_runs_containers_only_and_keeps_what_was_done(
    tmp_path, monkeypatch, docker_client
):
    first = napping(tmp_path / "first", monkeypatch)
    second = napping(tmp_path / "second", monkeypatch)

    first.send_signal(signal.SIGINT)
    assert "Traceback" not in first.communicate()[0]
    assert first.returncode == 130
    assert not containers_of(docker_client, first.pid)
    assert statuses(tmp_path / "first") == {"quick_cp311": "built", "slow_cp311": "cancelled"}
    assert list(files_in(tmp_path / "first/wheelhouse")) == ["plain-1.0-py3-none-any.whl"]

    (container,) = containers_of(docker_client, second.pid)
    details = docker_client.api.inspect_container(container["Id"])
    assert {mount["Type"] for mount in details["Mounts"]} == {"volume"}
    assert not details["HostConfig"]["Privileged"] and not details["HostConfig"]["CapAdd"]
    assert not any("NAP" in variable for variable in details["Config"]["Env"])

    second.terminate()
    second.communicate()
    assert second.returncode == 143
    assert not containers_of(docker_client, second.pid)


@pytest.mark.exhaustive
def test_closing_the_terminal_leaves_no_container(tmp_path, monkeypatch, docker_client):
    process = napping(tmp_path, monkeypatch)
    process.send_signal(signal.SIGHUP)
    process.communicate()
    assert process.returncode == 129
    assert not containers_of(docker_client, process.pid)


def test_after_a_kill_the_next_run_clears_up_and_builds_only_what_is_missing(
    tmp_path, monkeypatch, docker_client
):
    killed = napping(tmp_path, monkeypatch)
    killed.kill()
    killed.communicate()
    run(tmp_path, "--no-validate", env={"NAP": "0"})
    assert statuses(tmp_path) == {"quick_cp311": "cached", "slow_cp311": "built"}
    assert not containers_of(docker_client, killed.pid)


def test_two_runs_at_once_share_the_caches_and_one_output_folder(tmp_path):
    folder = project(tmp_path, NATIVE, cell='cuda = "12.4"\npython = ["3.10", "3.11", "3.12"]\n')
    runs = [
        start(folder, "--no-validate", "--python", pythons)
        for pythons in ("3.10,3.11", "3.11,3.12")
    ]
    for process in runs:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    assert len(files_in(folder / "wheelhouse")) == 3
    assert set(statuses(folder).values()) <= {"built", "cached"}
