"""What a run knew to be doubtful reaches whoever publishes its wheelhouse."""

import pytest

from manyforge.errors import ForgeError
from manyforge.model.results import FileReport, Finding, Provenance
from manyforge.source.snapshot import take_snapshot
from tests.helpers import commit_all, write_files
from tests.publish.helpers import wheel


def built(house, *provenances, **changes):
    """One run for each, into the same folder."""
    for number, provenance in enumerate(provenances):
        files = dict([wheel(f"part{number}")])
        result = house.store.result(f"part{number}", files, provenance=provenance, **changes)
        house.store.run(house.root / "out", result)
    return house.root / "out"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Provenance(commit="a", files="1"), Provenance(commit="b", files="2")),
        (Provenance(commit="a", files="1"), Provenance(commit="a", files="2")),  # an edit
        (Provenance(files="1"), Provenance(files="2")),  # no git
        (Provenance(commit="a"), Provenance(commit="b", files="2")),  # of an earlier release
    ],
)
def test_a_narrowed_rerun_after_a_change_is_no_whole_release(folder, house, first, second):
    with pytest.raises(ForgeError, match=r"different sources: part0 .*; part1 "):
        folder.publish(built(house, first, second))
    assert not folder.path.exists()
    assert len(folder.publish(house.root / "out", partial=True).uploaded) == 2
    assert "different sources" in folder.warnings[0]


def test_shards_that_include_different_ignored_files_are_of_one_source(folder, house, tmp_path):
    files = {"setup.py": "", ".gitignore": "data", "data": ""}
    project, made = commit_all(write_files(tmp_path / "project", files)), []
    for include in ([], ["data"]):
        with take_snapshot(project, include=include) as snapshot:
            made.append(Provenance(source=snapshot.digest, files=snapshot.files_digest))
    assert made[0].source != made[1].source
    assert len(folder.publish(built(house, *made)).uploaded) == 2
    assert not any("sources" in warning for warning in folder.warnings)


def test_warnings_and_findings_are_said_again_once_for_all_jobs(folder, house):
    finding = Finding(check="size", severity="warning", path="", message="is large")
    reports = (FileReport(file="any", findings=(finding,)),)
    folder.publish(built(house, Provenance(), Provenance(), warnings=("no tag",), reports=reports))
    assert folder.warnings[:2] == ["part0, part1: no tag", "part0, part1: is large [size]"]
