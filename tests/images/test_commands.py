import re

import pytest

from manyforge.images.doctor import judge_disk, judge_memory
from tests.helpers import manyforge, write_files

CHECKS = ["daemon", "disk", "memory", "network", "gpu", "emulation"]


def verdicts(output):
    return {check: status for status, check in re.findall(r"(?m)^(not run|\w+) +(\w+)", output)}


@pytest.mark.docker
def test_build_prints_each_name_once_and_build_images_first(tmp_path, usual_image):
    write_files(tmp_path, {"setup.py": "", "manyforge.toml": 'cuda = "12.4"'})
    names = manyforge("image", "build", tmp_path).stdout.splitlines()
    assert names[0] == usual_image.name
    assert [name.partition(":")[0] for name in names[1:]] == ["manyforge-runtime"]


@pytest.mark.docker
def test_doctor_passes_a_machine_that_builds():
    found = verdicts(manyforge("doctor").stdout)
    assert list(found) == CHECKS
    assert found["daemon"] == "ok" and found["network"] in ("ok", "note")


@pytest.mark.docker
def test_doctor_finds_that_containers_have_no_network():
    done = manyforge("doctor", "--network", "none", expect=3)
    assert verdicts(done.stdout)["network"] == "error"
    assert "next: check the daemon's DNS" in done.stdout


@pytest.mark.slow
def test_doctor_without_a_daemon_says_what_it_could_not_check(tmp_path):
    done = manyforge("doctor", env={"DOCKER_HOST": f"unix://{tmp_path}/none"}, expect=3)
    assert verdicts(done.stdout) == dict.fromkeys(CHECKS, "not run") | {"daemon": "error"}
    assert "next: start the daemon" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [("--older-than", "soon"), ("--all", "a-name")])
def test_prune_refuses_bad_flags_before_it_looks_for_the_daemon(tmp_path, arguments):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/none"}
    assert arguments[0] in manyforge("image", "prune", *arguments, env=env, expect=2).stderr


def test_little_space_or_memory_comes_with_a_remedy():
    found = [judge_disk(gigabytes * 10**9, "/data") for gigabytes in (1, 10, 50)]
    found += [judge_memory(gigabytes << 30) for gigabytes in (2, 8)]
    assert [diagnosis.status for diagnosis in found] == ["error", "warning", "ok", "warning", "ok"]
    assert [bool(diagnosis.remedy) for diagnosis in found] == [True, True, False, True, False]
