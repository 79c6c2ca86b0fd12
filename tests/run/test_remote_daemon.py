import os
from contextlib import closing

import pytest

from manyforge.daemon.labels import remove_orphans
from tests.run.forwarder import Forwarder
from tests.run.projects import (
    NATIVE,
    containers_of,
    files_in,
    log_of,
    project,
    start,
    statuses,
    wait_until,
)

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]


@pytest.fixture
def in_mid_job(tmp_path, engine):
    folder = project(tmp_path, NATIVE, 'before-build = "echo busy now; sleep 4"')
    with closing(Forwarder(engine.daemon.endpoint.address.removeprefix("unix://"))) as forwarder:
        process = start(folder, env={**os.environ, "DOCKER_HOST": forwarder.url})
        wait_until(lambda: "\nbusy now" in log_of(folder), process)
        yield folder, process, forwarder


def test_a_cut_connection_ends_in_a_retry(in_mid_job, docker_client):
    folder, process, forwarder = in_mid_job
    forwarder.cut()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert "trying again" in log_of(folder)
    assert statuses(folder) == {"wheel_cp311": "built"}
    assert not containers_of(docker_client, process.pid)


@pytest.mark.exhaustive
def test_a_daemon_that_stays_away_is_a_clear_failure(in_mid_job, docker_client):
    folder, process, forwarder = in_mid_job
    forwarder.close()
    output = process.communicate()[0]
    remove_orphans(docker_client.api)
    assert process.returncode == 3, output
    assert f"lost the connection to the Docker daemon at {forwarder.url}" in output
    assert "Traceback" not in output
    assert not files_in(folder / "wheelhouse")
