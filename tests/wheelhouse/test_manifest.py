import json
from dataclasses import fields, replace

import pytest

from manyforge.errors import UsageError
from manyforge.model.results import Failure, JobResult, Provenance, Trial
from manyforge.reports.manifest import JobRecord, read_manifest, write_manifest
from manyforge.wheelhouse.folder import Wheelhouse
from tests.helpers import REPOSITORY, make_job, write_files
from tests.wheelhouse.helpers import jobs_in, wheel, with_format_1_manifest

JOB = {"id": "a", "stage": "a", "platform": "p", "python": "3.8", "cuda": "cpu", "status": "built"}


def document(*jobs, **more):
    return json.dumps({"format": 1, "jobs": jobs, **more}).encode()


def item(file):
    return [{"file": file, "sha256": "0", "size": 1}]


def test_format_1_opens_and_survives_a_rewrite(out):
    manifest = read_manifest(with_format_1_manifest(out))
    common = manifest.jobs[0]
    assert common.artifacts[0].size == 1_500_000
    assert common.trials[0].system_libraries == ("libcublas.so.12",)
    assert common.validation.runtime.cuda_libs == ("cublas",)
    assert manifest.incomplete() == (
        "job torch_cp310 failed: the build failed",
        "job torch_cp311 did not finish",
    )
    write_manifest(out, manifest)
    assert read_manifest(out) == manifest


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(key in new and holds_all_of(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old))
    return new == old


def test_the_second_releases_manifest_opens_whole_and_its_failed_trial_counts(out):
    """The fixture is never edited."""
    stored = (REPOSITORY / "tests/wheelhouse/manifest-second-release.json").read_text()
    manifest = read_manifest(write_files(out, {"manifest.json": stored}))
    (reason,) = manifest.incomplete()
    assert "cp311-manylinux_2_28_x86_64.whl: validation failed on Python 3.11" in reason
    write_manifest(out, manifest)
    assert holds_all_of(json.loads((out / "manifest.json").read_text()), json.loads(stored))

    job = manifest.jobs[0]
    loaded = Trial(file=job.artifacts[0].file, python="3.11", status="passed", test="")
    Wheelhouse(out).add_trials({job.artifacts[0]: [loaded]})
    assert read_manifest(out).incomplete() == (reason,)
    Wheelhouse(out).add_trials({job.artifacts[0]: [replace(loaded, test="a", ran=("test",))]})
    assert read_manifest(out).incomplete() == ()


def test_the_report_lists_each_intervention_once(store, out):
    used = {"pretended-gpu": "answered 2 questions"}
    store.run(out, *(store.result(id, {f"{id}.whl": b"1"}, interventions=used) for id in "ab"))
    assert "| pretended-gpu | answered 2 questions | a, b |" in (out / "report.md").read_text()


def test_all_that_a_result_knows_is_stored_and_documented():
    stored = {field.name for field in fields(JobRecord)}
    assert {field.name for field in fields(JobResult)} - stored == {"job", "observed"}
    page = (REPOSITORY / "docs/wheelhouse.md").read_text()
    assert [name for name in stored if f"`{name}`" not in page] == []


def test_unknown_fields_are_ignored(out):
    write_files(out, {"manifest.json": document({**JOB, "colour": "red"}, later=True)})
    assert list(jobs_in(out)) == ["a"]


def test_variables_and_passwords_are_not_stored(store, out):
    url = "https://me:hunter2@index.example/simple"
    job = make_job(env={"TOKEN": "hunter2"}, before_build=("login hunter2",), torch_index=url)
    result = store.result(
        job,
        failure=Failure(cause=f"cannot reach {url}", excerpt=f"GET {url} \udcff"),
        provenance=Provenance(requirements={"lib": f"lib @ {url}/lib.whl"}),
    )
    store.run(out, result)
    for name in ("manifest.json", "report.md"):
        assert "hunter2" not in (out / name).read_text()
        assert "index.example" in (out / name).read_text()


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "not a manyforge manifest"),
        (b"\xff\xfe{", "not a manyforge manifest"),
        (b"[" * 100_000, "not a manyforge manifest"),
        (b"[]", '"format"'),
        (b'{"name": "a web app"}', '"format"'),
        (b'{"format": 2, "jobs": "otherwise"}', "has format 2"),
        (document({**JOB, "status": "odd"}), "jobs.0.status"),
        (document(JOB, JOB), "twice"),
        (document({**JOB, "id": "../a"}), "'../a'"),
        (document({**JOB, "artifacts": item("../x.whl")}), "'../x.whl'"),
        (document({**JOB, "rejected": item("../../x.whl")}), "not inside"),
        (document(JOB, moving=item("/x.whl")), "not inside"),
    ],
    ids=range(12),
)
def test_a_manifest_that_cannot_be_read_is_refused_and_left_alone(store, out, data, said):
    write_files(out, {"manifest.json": data})
    with pytest.raises(UsageError) as caught:
        store.run(out, store.result("a", {wheel(): b"1"}))
    assert said in caught.value.cause
    assert str(out / "manifest.json") in caught.value.cause
    assert list(out.iterdir()) == [out / "manifest.json"]
    assert (out / "manifest.json").read_bytes() == data


def test_a_folder_without_a_manifest_is_no_wheelhouse(tmp_path):
    with pytest.raises(UsageError, match="is not a wheelhouse"):
        read_manifest(tmp_path)
