"""What the download cache must not answer."""

import io
import tarfile

import pytest

from tests.run.projects import NATIVE, PURE, jobs_of, log_of, project, run

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]


def test_a_rebuild_finds_a_release_newer_than_the_cached_page(tmp_path, index):
    folder = project(tmp_path / "project", PURE, 'requires = ["made-up-helper"]\n')
    flags, env = ("--no-validate", "--network", "host"), {"PIP_EXTRA_INDEX_URL": index.url}
    index.headers["Cache-Control"] = "max-age=600"
    for version, more in (("1.0", ()), ("2.0", ("--rebuild",))):
        index.add("made-up-helper", version)
        run(folder, *flags, *more, env=env)
        assert (
            jobs_of(folder)["wheel_cp311"]["provenance"]["requirements"]["made-up-helper"]
            == version
        )


@pytest.mark.parametrize("by", ["uv", "pip"])
def test_a_requirement_that_was_compiled_for_one_job_does_not_serve_another(tmp_path, index, by):
    files = {**NATIVE, "answer.h": ""}
    (index.folder / "tiny").mkdir()
    with tarfile.open(index.folder / "tiny/tiny-1.0.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            content = "\n".join(map(str.strip, text.splitlines())).encode()
            member = tarfile.TarInfo(f"tiny-1.0/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    wanted = f"tiny @ {index.url}tiny/tiny-1.0.tar.gz"
    show = "python -c 'import tiny; print(\\\"answer\\\", tiny.answer())'"
    settings = {
        "uv": f'requires = ["{wanted}"]\nbefore-build = "{show}"\n',
        "pip": f"before-build = \"pip install '{wanted}'; {show}\"\n",
    }
    folder = project(tmp_path / "project", PURE, settings[by])
    for answer in (1, 2):
        run(folder, "--no-validate", "--network", "host", "--env", f"CFLAGS=-DANSWER={answer}")
        assert f"answer {answer}" in log_of(folder)


def test_a_release_with_a_wheel_is_taken_where_the_chosen_sdist_cannot_be_built(tmp_path, index):
    index.add("made-up-helper", "1.0")
    with tarfile.open(index.folder / "made-up-helper/made_up_helper-2.0.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("made_up_helper-2.0/setup.py")
        member.size = len(content := b"raise SystemExit('not for this Python')")
        archive.addfile(member, io.BytesIO(content))
    folder = project(tmp_path / "project", PURE, 'requires = ["made-up-helper"]\n')
    run(folder, "--no-validate", "--network", "host", env={"PIP_EXTRA_INDEX_URL": index.url})
    assert jobs_of(folder)["wheel_cp311"]["provenance"]["requirements"]["made-up-helper"] == "1.0"
