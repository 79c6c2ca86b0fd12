import pytest

from manyforge.errors import ForgeError, UsageError
from manyforge.model.results import Provenance
from manyforge.reports.manifest import read_manifest
from manyforge.wheelhouse.folder import Wheelhouse
from tests.helpers import commit_all, git, make_job, write_files
from tests.wheelhouse.helpers import files_in, jobs_in, listed_truly, plan_of, wheel

A, B = wheel("cp310"), wheel("cp311")
PURE = "demo-1.0-py3-none-any.whl"


def test_what_passed_is_at_the_top_and_the_rest_is_rejected(store, out):
    store.run(out, store.result("a", {A: b"good"}), store.result("b", rejected={B: b"bad"}))
    assert files_in(out) == {A: b"good", f"rejected/{B}": b"bad"}
    assert listed_truly(out) == {A, f"rejected/{B}"}
    assert read_manifest(out).incomplete() == ("job b failed",)


def test_each_job_is_listed_as_soon_as_it_is_recorded(store, out):
    a, b = store.result("a", {A: b"a"}), store.result("b", {B: b"b"})
    house = Wheelhouse(out)
    house.begin(plan_of(a, b))
    assert house.log_path("a") == out / "logs/a.txt"
    house.record(a, store)
    assert read_manifest(out).incomplete() == ("job b did not finish",)
    house.record(b, store)
    assert house.finish().incomplete() == ()


def test_editing_a_wheel_does_not_reach_the_store(store, out):
    result = store.result("a", {A: b"good"})
    stored = store[result.artifacts[0].sha256]
    stored.chmod(0o400)
    store.run(out, result)
    (out / A).write_bytes(b"edit")
    assert stored.read_bytes() == b"good"


def test_the_same_bytes_are_not_copied_again(store, out):
    result = store.result("a", {A: b"good"})
    store.run(out, result)
    before = (out / A).stat()
    store[result.artifacts[0].sha256].unlink()
    store.run(out, result)
    after = (out / A).stat()
    assert (after.st_ino, after.st_mtime_ns, after.st_nlink) == (
        before.st_ino,
        before.st_mtime_ns,
        1,
    )


def test_a_damaged_file_in_the_store_is_not_taken(store, out):
    result = store.result("a", {A: b"good"})
    store[result.artifacts[0].sha256].write_bytes(b"evil")
    with pytest.raises(ForgeError, match="does not hold the bytes"):
        store.run(out, result)
    assert files_in(out) == {}


def test_a_rerun_replaces_the_files_of_its_jobs_and_leaves_the_rest(store, out):
    store.run(out, store.result("a", {A: b"1"}, rejected={A: b"0"}), store.result("b", {B: b"1"}))
    renamed = A.replace("1.0", "1.0+cu124")
    store.run(out, store.result("a", {renamed: b"2"}))
    assert files_in(out) == {renamed: b"2", B: b"1"}
    assert listed_truly(out) == {renamed, B}
    assert read_manifest(out).incomplete() == ()


@pytest.mark.parametrize("status", ["failed", "blocked"])
def test_a_job_that_now_fails_leaves_no_old_wheel(store, out, status):
    store.run(out, store.result("a", {A: b"1"}))
    store.run(out, store.result("a", status=status))
    assert files_in(out) == {}


def test_old_files_of_a_cancelled_job_stay_but_are_not_artifacts(store, out):
    store.run(out, store.result("a", {A: b"1"}))
    for _ in range(2):
        store.run(out, store.result("a", status="cancelled"))
        job = jobs_in(out)["a"]
        assert (job.artifacts, [item.file for item in job.earlier]) == ((), [A])
    assert listed_truly(out) == {A}
    assert Wheelhouse(out).artifacts_of(make_job("a")) == ()
    store.run(out, store.result("a", {B: b"2"}))
    assert files_in(out) == {B: b"2"}


def test_wheels_left_from_another_version_make_it_incomplete(store, out):
    old, new = Provenance(source="old"), Provenance(source="new")
    store.run(out, *(store.result(id, {f: b"1"}, provenance=old) for id, f in [("a", A), ("b", B)]))
    store.run(out, store.result("a", {wheel("cp310", "1.1"): b"2"}, provenance=new))
    (reason,) = read_manifest(out).incomplete()
    assert "1.1 (job a) and 1.0 (job b)" in reason


def test_a_file_that_somebody_removed_is_no_longer_listed(store, out):
    store.run(out, store.result("a", {A: b"1"}))
    (out / A).unlink()
    store.run(out, store.result("b", {B: b"1"}))
    assert listed_truly(out) == {B}
    assert read_manifest(out).incomplete() == (f"job a did not finish: {A} was removed or changed",)


def test_a_job_whose_id_changed_takes_over_its_file(store, out):
    store.run(out, store.result("a", {A: b"1"}))
    (result,) = store.run(out, store.result("a_cu124", {A: b"2"}))
    assert files_in(out) == {A: b"2"}
    assert list(jobs_in(out)) == ["a_cu124"]
    assert "earlier job a" in result.warnings[0]


def test_two_jobs_cannot_give_one_name_different_bytes(store, out):
    results = (store.result(f"w_{n}", {A: n.encode()}) for n in "123")
    first, second, third = store.run(out, *results)
    assert (first.status, second.status, third.status) == ("built", "failed", "failed")
    assert all(word in second.failure.cause for word in ("w_1", "w_2", A))
    assert "local-version" in second.failure.next_step
    assert files_in(out) == {A: b"1", f"rejected/{A}": b"2", f"rejected/w_3/{A}": b"3"}
    assert listed_truly(out) == set(files_in(out))


@pytest.mark.parametrize(("name", "other"), [(A, b"1"), (PURE, b"2")])
def test_equal_bytes_and_pure_wheels_are_kept_once(store, out, name, other):
    first, second = store.run(
        out, store.result("w_1", {name: b"1"}), store.result("w_2", {name: other})
    )
    assert second.ok
    assert second.artifacts == first.artifacts
    store.run(out, store.result("w_1"))
    assert files_in(out) == {name: b"1"}
    assert listed_truly(out) == {name}


def test_pure_wheels_of_two_stages_still_clash(store, out):
    _, second = store.run(out, store.result("a", {PURE: b"1"}), store.result("b", {PURE: b"2"}))
    assert second.status == "failed"


def test_files_that_are_not_ours_are_neither_deleted_nor_listed(store, out):
    theirs = {B: b"theirs", "rejected/x.whl": b"x", "logs/mine.txt": b"log", ".gitignore": b"x"}
    write_files(out, theirs)
    store.run(out, store.result("a", {A: b"1"}))
    store.run(out, store.result("a"))
    assert {name: (out / name).read_bytes() for name in theirs} == theirs
    assert listed_truly(out) == set()


def test_a_strangers_file_with_our_name_is_moved_aside(store, out):
    write_files(out, {A: b"theirs", "report.md": b"my notes"})
    (result,) = store.run(out, store.result("a", {A: b"ours"}))
    assert f"displaced/{A}" in result.warnings[0]
    (out / A).write_bytes(b"edit")
    store.run(out, store.result("a", {A: b"next"}))
    assert files_in(out) == {A: b"next", f"displaced/{A}": b"theirs", f"displaced/1/{A}": b"edit"}
    assert (out / "displaced/report.md").read_text() == "my notes"


def test_nothing_is_written_through_a_link(store, out, tmp_path):
    write_files(tmp_path, {"elsewhere": b"theirs"})
    out.mkdir()
    (out / A).symlink_to(tmp_path / "elsewhere")
    store.run(out, store.result("a", {A: b"ours"}))
    assert ((out / A).read_bytes(), (tmp_path / "elsewhere").read_bytes()) == (b"ours", b"theirs")


@pytest.mark.parametrize("name", ["../x.whl", "/x.whl", "manifest.json", ".gitignore", "a\nb.whl"])
def test_a_job_cannot_name_a_file_outside_or_one_of_the_folders_own(store, out, name):
    with pytest.raises(ForgeError, match="gave a file named"):
        store.run(out, store.result("a", {name: b"1"}))
    assert files_in(out.parent) == {}


def test_an_output_that_is_a_file_is_refused(store, out):
    out.write_text("mine")
    with pytest.raises(UsageError, match="is not a folder"):
        store.run(out, store.result("a"))


@pytest.mark.parametrize("folder", ["wheelhouse", "src"])
def test_git_sees_nothing_of_ours_and_all_of_theirs(store, tmp_path, folder):
    repository = commit_all(write_files(tmp_path / "repository", {"src/old.py": ""}))
    write_files(repository, {"src/new.py": ""})
    store.run(repository / folder, store.result("a", {A: b"1"}, rejected={B: b"2"}))
    assert git(repository, "status", "--porcelain", "-uall") == "?? src/new.py"


def test_a_skipped_stage_is_lent_only_if_it_fits_and_is_unchanged(store, out):
    common = make_job("common", tag="py3-none", python="3.8")
    assert Wheelhouse(out).artifacts_of(common) == ()
    (result,) = store.run(out, store.result(common, {A: b"1"}))
    lent = ((result.artifacts[0], out / A),)
    house = Wheelhouse(out)
    assert house.artifacts_of(make_job("common", tag="py3-none", python="3.12")) == lent
    assert house.artifacts_of(make_job("common_cu124", tag="py3-none")) == lent
    assert house.artifacts_of(make_job("common", tag="py3-none", cuda="13.0")) == ()
    assert house.artifacts_of(make_job("common", python="3.12")) == ()
    (out / A).write_bytes(b"2")
    assert house.artifacts_of(common) == ()


def test_a_finished_run_leaves_nothing_hidden_but_its_lock(store, out):
    store.run(out, store.result("a", {A: b"1"}))
    assert [path.name for path in (out / ".manyforge").iterdir()] == ["lock"]
