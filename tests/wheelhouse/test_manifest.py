import json
from dataclasses import fields

import pytest

from manyforge.errors import UsageError
from manyforge.model.results import Failure, JobResult, Provenance
from manyforge.wheelhouse.manifest import JobRecord, read_manifest, write_manifest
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


def test_all_that_a_result_knows_is_stored_and_documented():
    stored = {field.name for field in fields(JobRecord)}
    assert {field.name for field in fields(JobResult)} - stored == {"job"}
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
