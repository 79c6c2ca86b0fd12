"""A disk that is really full: a small file system, mounted where only the run sees it."""

import json
import os
import random
import re
import subprocess

import pytest

from manyforge.daemon.connection import connect, daemon_errors
from manyforge.errors import UnfitEnvironment
from manyforge.images.registry import Registries
from manyforge.reports.manifest import read_manifest
from tests.helpers import manyforge_command
from tests.run.projects import PURE, project, run, statuses, under
from tests.storage.s3_server import serving
from tests.wheelhouse.helpers import files_in, listed_truly

# The mount ends with the script, so what it holds is copied to where the test can look.
ON_SMALL_DISK = """
    mount -t tmpfs -o size=1m small "$DISK" || exit 99
    "$@"; status=$?
    cp -a "$DISK" "$DISK-afterwards" && exit $status
"""
SETTINGS = """
    [stage.first]
    [stage.second]
    path = "second"
    needs = ["first"]
    before-build = '{}'
"""
LARGE_WHEEL = "head -c 2000000 /dev/urandom > second/other/filler.bin"
LONG_LOG = "seq -f %0999.0f 2000"
FIRST = "plain-1.0-py3-none-any.whl"


def two_jobs(tmp_path, before_second, more=None):
    files = PURE | under("second", PURE, plain="other") | (more or {})
    return project(tmp_path / "project", files, SETTINGS.format(before_second))


def run_until_full(folder, disk, *flags, env=None):
    disk.mkdir()
    private = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", ON_SMALL_DISK, "-"]
    done = subprocess.run(
        [*private, *manyforge_command("run", "--no-validate", *flags)],
        cwd=folder,
        env={**os.environ, "DISK": str(disk), **(env or {})},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stderr
    assert "Traceback" not in done.stderr
    assert f"GB are free for {disk}" in done.stderr.splitlines()[0]
    places = re.findall("no space left for (.*)", done.stderr)
    assert places and all(place.startswith(str(disk)) for place in places), done.stderr
    afterwards = disk.with_name(f"{disk.name}-afterwards")
    assert not list(afterwards.rglob("*partial"))
    return afterwards


def assert_true_and_incomplete(wheelhouse, files):
    assert listed_truly(wheelhouse) == set(files_in(wheelhouse)) == files
    assert read_manifest(wheelhouse).incomplete()


@pytest.mark.docker
@pytest.mark.usefixtures("usual_image")
@pytest.mark.parametrize(
    "filling",
    [LARGE_WHEEL, pytest.param(LONG_LOG, marks=pytest.mark.exhaustive)],
    ids=["wheel", "log"],
)
def test_a_full_output_folder_is_named_and_keeps_what_was_finished(tmp_path, filling):
    folder, disk = two_jobs(tmp_path, filling), tmp_path / "small"
    wheelhouse = run_until_full(folder, disk, "--output", disk)
    assert_true_and_incomplete(wheelhouse, {FIRST})

    run(folder, "--no-validate", "--output", wheelhouse)
    assert statuses(folder, wheelhouse)["first_cp311"] == "cached"
    assert len(listed_truly(wheelhouse)) == 2 and not read_manifest(wheelhouse).incomplete()


@pytest.mark.docker
@pytest.mark.usefixtures("usual_image")
@pytest.mark.parametrize(
    ("filling", "source", "finished"),
    [("true", 2_000_000, set()), (LARGE_WHEEL, 0, {FIRST}), (LONG_LOG, 0, {FIRST})],
    ids=["source", "wheel", "log"],
)
@pytest.mark.exhaustive
def test_a_full_cache_folder_is_named_and_left_empty_of_the_run(
    tmp_path, filling, source, finished
):
    folder = two_jobs(tmp_path, filling, {"data.bin": random.Random(0).randbytes(source)})
    disk = tmp_path / "small"
    cache = run_until_full(folder, disk, env={"MANYFORGE_CACHE_DIR": str(disk)})
    assert_true_and_incomplete(folder / "wheelhouse", finished)
    assert statuses(folder)["second_cp311"] in ("failed", "blocked")
    assert not list((cache / "runs").iterdir())


@pytest.mark.slow
def test_a_daemon_that_is_full_in_a_pull_or_a_copy_is_named(tmp_path, monkeypatch):
    """A real daemon's disk cannot be filled by a test, so this one only says that it is."""
    full = "write /var/lib/docker/tmp/layer: no space left on device"
    machine = {"ApiVersion": "1.44", "Architecture": "amd64", "NCPU": 1, "MemTotal": 1 << 30}

    def answer(request, start_response):
        is_question = request["REQUEST_METHOD"] == "GET"
        start_response("200 OK" if is_question else "500 Full", [])
        return [json.dumps(machine if is_question else {"message": full}).encode()]

    with serving(answer) as url:
        monkeypatch.setenv("DOCKER_HOST", url.replace("http:", "tcp:"))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        daemon, lines = connect(), []
        with pytest.raises(UnfitEnvironment, match="no space left for the Docker daemon's images"):
            Registries(daemon, lambda: None).pull("base:1", arch="x86_64", log=lines.append)
        assert lines == ["pulling base:1"]  # and it is not tried again
        named = "no space left for the Docker daemon at tcp://127.0.0.1"
        with pytest.raises(UnfitEnvironment, match=named), daemon_errors(daemon):
            daemon.api.put_archive("container", "/project", b"")
