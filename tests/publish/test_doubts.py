"""What a run knew to be doubtful reaches whoever publishes its wheelhouse."""

from dataclasses import replace

import pytest

from manyforge.errors import ForgeError
from manyforge.model.results import FileReport, Finding, Provenance, Trial
from manyforge.source.snapshot import take_snapshot
from manyforge.wheelhouse.folder import Wheelhouse
from manyforge.wheelhouse.merge import merge
from tests.helpers import commit_all, make_job, write_files
from tests.publish.helpers import wheel
from tests.wheelhouse.helpers import plan_of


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


def job_with(id, digest="", ignore=(), **changes):
    return replace(make_job(id, ignore_checks=ignore, **changes), settings_digest=digest)


def test_jobs_with_different_settings_are_no_whole_release(folder, house):
    def shard(id, *settings):
        return house((job_with(id, *settings), [wheel(id)]))

    def merged(*shards):
        merge(shards, output := house.root / f"with-{shards[-1].name}", notify=print)
        return output

    first = shard("a", "1")
    with pytest.raises(ForgeError, match=r"different settings or flags: a \(1\); b \(2\)"):
        folder.publish(merged(first, shard("b", "2")))
    assert folder.publish(merged(first, shard("b", "1"))).uploaded
    assert folder.publish(merged(first, shard("c", "2", ("mixed-settings",)))).uploaded
    assert folder.publish(merged(first, shard("d", ""))).uploaded  # of an earlier release
    assert "may have been built with different settings" in folder.warnings[0]


@pytest.mark.parametrize(
    ("version", "settings", "is_refused"),
    [
        ("0.1.dev1+g1234567", {}, True),
        ("0+untagged.1.g1234567", {}, True),
        ("0.0.0", {"env": {"MAX_JOBS": "0"}}, True),
        ("9.9", {}, True),  # the fallback
        ("1.2.0", {}, False),  # from somewhere else
        ("1.2.dev3", {"env": {"SETUPTOOLS_SCM_PRETEND_VERSION": "1.2.dev3"}}, False),
        ("0.1.dev1", {"ignore": ("git-version",)}, False),
    ],
)
def test_a_version_that_git_could_not_give_is_refused(folder, house, version, settings, is_refused):
    files = {"pyproject.toml": '[tool.setuptools_scm]\nfallback_version = "9.9"'}
    project = commit_all(write_files(house.root / "project", files))
    result = house.store.result(job_with("a", **settings), dict([wheel(version=version)]))
    out = Wheelhouse(house.root / "out")
    with take_snapshot(project) as snapshot:
        out.begin(plan_of(result), snapshot.version_doubt)
    out.record(result, house.store)
    out.finish()
    if is_refused:
        with pytest.raises(ForgeError, match=r"reaches no version tag.*\[git-version\]"):
            folder.publish(out.path, partial=True)
    else:
        assert folder.publish(out.path).uploaded


def test_the_landing_page_names_what_its_commands_do_not_install(folder, house):
    needs = ("libcuda.so.1", "libcublas.so.12")
    trial = Trial(file=wheel("part0")[0], python="3.11", status="passed", system_libraries=needs)
    folder.publish(built(house, Provenance(), trials=(trial,)))
    assert "Your machine must have libcublas.so.12." in (folder.path / "index.html").read_text()
