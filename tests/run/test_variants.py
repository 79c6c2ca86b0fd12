import json

import pytest

from tests.run.projects import CMAKE_CUDA, files_in, jobs_of, member, project, run, statuses

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive, pytest.mark.usefixtures("usual_image")]


def test_a_run_writes_checks_and_validates_both_wheels(tmp_path):
    folder = project(tmp_path, CMAKE_CUDA, "wheel-variants = true")
    run(folder)
    tags = "cp311-cp311-manylinux_2_28_x86_64"
    names = [f"tiny-1.0+cu124-{tags}.whl", f"tiny-1.0-{tags}-cu124.whl"]
    (job,) = jobs_of(folder).values()
    assert [report["file"] for report in job["reports"] if not report["findings"]] == names
    assert [trial["file"] for trial in job["trials"] if trial["status"] == "passed"] == names
    described = json.loads(member(folder / "wheelhouse" / names[1], "variant.json"))
    assert described["variants"]["cu124"]["nvidia"]["sm_arch"] == ["90_real"]

    before = files_in(folder / "wheelhouse")
    run(folder)
    assert (statuses(folder), files_in(folder / "wheelhouse")) == ({job["id"]: "cached"}, before)
