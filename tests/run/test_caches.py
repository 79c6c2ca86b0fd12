"""The job cache, `--cache-url` and `manyforge cache`."""

import json
import os
import secrets
from pathlib import Path

import pytest

from tests.helpers import manyforge
from tests.run.projects import CMAKE_CUDA, NATIVE, files_in, jobs_of, log_of, project, run

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]


@pytest.fixture
def new_machine(tmp_path, docker_client):
    """Variables that give a run an empty store and an empty compiler cache."""
    volumes = []

    def volume():
        volumes.append(f"manyforge-test-{secrets.token_hex(4)}")
        docker_client.api.create_volume(volumes[-1])
        return volumes[-1]

    def variables(*, downloads=False):
        own = {"MANYFORGE_DOWNLOADS_VOLUME": volume()} if downloads else {}
        own["MANYFORGE_OBJECTS_VOLUME"] = volume()
        return own | {"MANYFORGE_CACHE_DIR": str(tmp_path / volumes[-1])}

    yield variables
    for volume in volumes:
        docker_client.api.remove_volume(volume)


def built(folder, *flags, env=None):
    run(folder, "--no-validate", *flags, env=env)
    return jobs_of(folder)["wheel_cp311"]


def test_another_machine_reuses_results_and_objects_through_the_cache_url(tmp_path, new_machine):
    folder = project(tmp_path / "project", CMAKE_CUDA | {"notes.py": ""})
    url = ("--cache-url", tmp_path / "shared")
    assert built(folder, *url, env=new_machine())["compiles"]["compiled"]
    wheels = files_in(folder / "wheelhouse")
    shared = sorted((tmp_path / "shared").rglob("*"))

    assert built(folder, *url, env=new_machine())["status"] == "cached"
    assert files_in(folder / "wheelhouse") == wheels

    (folder / "notes.py").write_text("EDITED = True\n")
    job = built(folder, *url, "--cache-read-only", env=new_machine())
    assert job["status"] == "built"
    assert job["compiles"]["cached"] and not job["compiles"]["compiled"]
    assert files_in(folder / "wheelhouse") == wheels
    assert sorted((tmp_path / "shared").rglob("*")) == shared


def test_each_change_and_any_damage_leads_to_a_rebuild_with_its_reason(tmp_path):
    folder = project(tmp_path, NATIVE)
    assert built(folder)["rebuild_reason"] == "first build"
    first = files_in(folder / "wheelhouse")

    for blob in Path(os.environ["MANYFORGE_CACHE_DIR"], "blobs").iterdir():
        blob.write_bytes(blob.read_bytes()[:-1] + b"!")
    assert built(folder)["rebuild_reason"] == "its result is not in the cache"
    assert files_in(folder / "wheelhouse") == first

    header = folder / "answer.h"
    before = header.stat()
    header.write_text("#define ANSWER 43\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    job = built(folder, "--env", "UNUSED=1")
    assert job["rebuild_reason"] == "changed: the source, the setting env"
    assert files_in(folder / "wheelhouse") != first


def test_prune_goes_by_age_and_can_empty_the_caches(tmp_path, new_machine):
    env = new_machine(downloads=True)

    def sizes():
        caches = json.loads(manyforge("cache", "info", "--format", "json", env=env).stdout)[
            "caches"
        ]
        return {cache["name"]: cache["size"] for cache in caches}

    built(project(tmp_path / "project", NATIVE), env=env)
    manyforge("cache", "prune", "--older-than", "1d", env=env)
    assert all(sizes().values())
    manyforge("cache", "prune", "--all", env=env)
    after = sizes()
    assert (after["jobs"], after["objects"]) == (0, 0) and after["downloads"]
    manyforge("cache", "prune", "--max-size", "1", env=env)
    assert not sizes()["downloads"]
    assert "soon" in manyforge("cache", "prune", "--older-than", "soon", expect=2).stderr


def test_no_write_of_a_job_reaches_the_next_and_each_cache_keeps_its_size(tmp_path, new_machine):
    env = new_machine(downloads=True)
    edits = """
        before-build = '''
        find /manyforge -path '*/setuptools/version.py' > /tmp/found
        test -s /tmp/found && ! grep EDITED $(cat /tmp/found)
        for file in $(cat /tmp/found); do test ! -L $file; echo EDITED = 1 >> $file; done
        '''
    """
    folder = project(tmp_path / "project", NATIVE, edits)
    built(folder, env=env)
    built(folder, "--rebuild", env=env | {"MANYFORGE_CACHE_MAX_SIZE": "1"})
    assert "was changed; downloading it again" in log_of(folder)
    found = json.loads(manyforge("cache", "info", "--format", "json", env=env).stdout)["caches"]
    assert [cache["size"] for cache in found] == [0, 0, 0]
