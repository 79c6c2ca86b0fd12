"""A real Dask scheduler and two plain workers, on loopback."""

import json
import os
import re
import subprocess
import sys

import pytest
from distributed import Client

from tests.run.projects import (
    containers_of,
    example,
    files_in,
    jobs_of,
    log_of,
    run,
    start,
    statuses,
    wait_until,
)

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and each worker's process by its address."""
    processes = []

    def dask(name, *arguments):
        (folder := tmp_path / name).mkdir()
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        env = {**os.environ, "MANYFORGE_CACHE_DIR": str(folder)}
        with (folder / "log").open("w") as log:
            processes.append(subprocess.Popen(command, cwd=folder, env=env, stderr=log))

    try:
        file = tmp_path / "scheduler.json"
        dask("scheduler", "scheduler", "--port", "0", "--scheduler-file", str(file))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for name in ("one", "two"):
            dask(name, "worker", address, "--no-nanny")
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
            pids = client.run(os.getpid)
        by_pid = {process.pid: process for process in processes}
        yield address, {worker: by_pid[pid] for worker, pid in pids.items()}
    finally:
        for process in processes:
            process.kill()
            process.wait()


def workers_in(folder, job):
    return re.findall(r"building on the worker (\S+)", log_of(folder, job))


@pytest.mark.exhaustive
def test_the_example_is_built_although_a_worker_dies_in_mid_build(cluster, tmp_path, docker_client):
    address, workers = cluster
    folder = example("layered", tmp_path / "layered")
    flags = ("--python", "3.11,3.12", "--no-jax")
    process = start(folder, *flags, "--scheduler", address)
    wait_until(
        lambda: (
            "manyforge: build" in log_of(folder, "common").split("environment")[-1]
            and "environment" in log_of(folder, "common")
        ),
        process,
    )
    doomed = workers[workers_in(folder, "common")[0]]
    doomed.kill()
    doomed.wait()

    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert set(statuses(folder).values()) == {"built"}
    assert len(set(workers_in(folder, "common"))) == 2
    assert workers_in(folder, "paddle_cp311") == workers_in(folder, "paddle_cp312")
    assert jobs_of(folder)["paddle_cp312"]["trials"][0]["status"] == "passed"
    assert not any(containers_of(docker_client, worker.pid) for worker in workers.values())

    run(folder, *flags, "--output", "here", "--no-validate", env={"MANYFORGE_CACHE_DIR": "../c"})
    assert len(files_in(folder / "wheelhouse")) == 4
    assert files_in(folder / "wheelhouse") == files_in(folder / "here")


def test_an_address_that_is_no_scheduler_is_refused(tmp_path):
    folder = example("layered", tmp_path / "layered")
    assert "nonsense://x" in run(folder, "--scheduler", "nonsense://x", expect=3).stderr
