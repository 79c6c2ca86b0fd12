import pytest

from tests.run.projects import example, files_in, jobs_of, log_of, run

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]


def test_the_example_compiles_its_kernel_once_and_runs_it_on_the_cpu(tmp_path):
    folder = example("sycl", tmp_path / "project")
    run(folder, "--python", "3.11,3.12")
    jobs = jobs_of(folder)
    assert sorted(job["compiles"]["shared"] for job in jobs.values()) == [0, 1]
    for name, job in jobs.items():
        assert job["artifacts"][0]["file"].startswith("sycl_axpy-0.1.0+xpu2025.3-")
        assert job["reports"][0]["gpu_archs"] == ["spir64"]
        assert job["reports"][0]["findings"] == []
        assert "libsycl.so.8" in job["trials"][0]["system_libraries"]
        assert "the kernel gave [12.0, 24.0, 36.0]" in log_of(folder, name)

    run(folder, "--python", "3.12", "--rebuild", "--no-validate", "--output", tmp_path / "again")
    assert files_in(tmp_path / "again").items() <= files_in(folder / "wheelhouse").items()
