"""What only a run and its image can show."""

import pytest

from tests.checks.test_binaries import NEW_STRING
from tests.run.projects import PURE, add_torch, files_in, jobs_of, project, run
from tests.validation.conftest import index
from tests.wheels.making import calling

__all__ = ["index"]


@pytest.mark.docker
def test_the_string_abi_is_the_one_that_the_installed_torch_reports(tmp_path, index):
    add_torch(index, "2.8.0+cpu", None)  # it reports the old ABI, unlike any released 2.8
    settings = f"""
        python = "3.11"
        cuda = "cpu"
        torch = "2.8.0"
        torch-index = "{index.url}"
        before-build = "gcc -shared -fPIC a.c -o plain/liba.so"
    """
    folder = project(tmp_path / "project", PURE | {"a.c": calling(NEW_STRING)}, settings, cell="")
    run(folder, "--network", "host", "--no-validate", expect=1)
    (job,) = jobs_of(folder).values()
    (finding,) = (found for found in job["reports"][0]["findings"] if found["check"] == "torch-abi")
    assert "for the C++11 ABI, but its torch has the pre-C++11 one" in finding["message"]
    assert not files_in(folder / "wheelhouse") and files_in(folder / "wheelhouse/rejected")


@pytest.mark.docker
def test_the_image_has_a_patchelf_whose_output_loads(usual_image):
    assert usual_image.versions["patchelf"] == "0.17.2"
