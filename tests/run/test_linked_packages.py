"""A torch job shares large files with the download cache, and no change to one reaches that."""

import pytest

from tests.run.projects import PURE, add_torch, log_of, member, project, run

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]
SIZE = 2_000_000
LIBRARY = "$(echo $VIRTUAL_ENV/lib/*/site-packages/torch/big.dat)"
OTHERS = "$(find /manyforge/cache/downloads/environments -mindepth 2 | wc -l)"


@pytest.fixture
def build(tmp_path, index, docker_client):
    """Runs a shell line, and gives the log and what the build then saw of the large file."""
    add_torch(index, "2.5.1+cpu", None, {"torch/big.dat": "x" * SIZE})
    volume = docker_client.volumes.create()

    def build(name, line="true", more="", **variables):
        settings = f"""
            python = "3.11"
            torch = "2.5.1"
            cuda = "cpu"
            torch-index = "{index.url}"
            before-build = [
                '{line}',
                'echo $(stat -c "%F %h %s %a %i" {LIBRARY}) {OTHERS} >plain/seen.py',
            ]
            {more}
        """
        folder = project(tmp_path / name, PURE, settings, cell="")
        variables["MANYFORGE_DOWNLOADS_VOLUME"] = volume.name
        run(folder, "--network", "host", "--no-validate", env=variables)
        [wheel] = folder.glob("wheelhouse/*.whl")
        return log_of(folder), member(wheel, "seen.py").decode().split()

    yield build
    volume.remove()


def test_a_write_is_held_back_and_the_build_runs_again_with_a_copy(build):
    _, before = build("before")
    assert before[:5] == ["regular", "file", "2", str(SIZE), "644"]
    log, seen = build("writer", f"echo >>{LIBRARY} || true")
    assert "needs its own copies" in log
    assert seen[2:4] == ["1", str(SIZE + 1)]
    log, after = build("after")
    assert "downloading it again" not in log
    assert after[:6] == before[:6]


def test_a_change_of_mode_reaches_no_other_job(build):
    log, seen = build("changer", f"chmod 755 {LIBRARY}")
    assert "needs its own copies" in log and seen[2:5] == ["1", str(SIZE), "755"]
    assert build("after")[1][2:5] == ["2", str(SIZE), "644"]


def test_a_file_may_be_replaced_and_an_ended_job_leaves_no_environment(build):
    log, seen = build("replacer", f"sed -i s/x/yy/ {LIBRARY}")
    assert "needs its own copies" not in log and seen[3] == str(SIZE + 1)
    _, seen = build("with-secret", more='pass-env = ["TOKEN"]', TOKEN="made-up-secret")
    assert (seen[2], seen[3], seen[6]) == ("1", str(SIZE), "0")
