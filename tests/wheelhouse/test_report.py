from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from manyforge.model.results import CompileStats, FileReport, Finding, Trial
from manyforge.reports.github import SUMMARY_LIMIT, annotations, append_summary
from manyforge.reports.manifest import read_manifest
from manyforge.reports.markdown import block, bullets, table
from manyforge.reports.report import report, trials_table
from tests.wheelhouse.helpers import wheel, with_format_1_manifest

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.text("ab1 \n\\`*_[]()<>|~#&;!-+=.:$", min_size=1).filter(str.strip)


@pytest.mark.parametrize(
    "said",
    [
        "**Incomplete.** Jobs: 1 built, 1 cached, 1 failed, 1 cancelled.",
        "| demo-1.0-py3-none-manylinux_2_28_x86_64.whl | 3.8.20 | 12.4 | 2.4.1 | 9.1.0 "
        "| 8.0, 9.0, 9.0 PTX | 1.5 MB | 4.2 MB | import demo, test (with numpy&lt;2) "
        "| passed: loaded, not run on a GPU |",
        "| import demo | passed: ran on a GPU (H100) |",
        "| 3.0 kB |  |  | rejected; not validated |",
        "| demo_jax-1.0.tar.gz | 2.0 kB | checked; no wheel was built from it |",
        "manylinux_2_28_x86_64.whl: libcublas.so.12",
        "| warning | rpath | demo/a.so | odd path |",
        "- common: the checkout has uncommitted edits",
        "| common | built | 1 min 16 s | build 1 min 2 s, validate 13.5 s | 2 compiled (new: 2), "
        "3 from the cache, 4 shared between Pythons, 5 passed through | the source changed |",
        "the build failed\n\n```text\na.cu(3): error\n```\n\nNext: mend it",
        "Log: logs/torch_cp310.txt",
        "kept until job torch_cp311 finishes, and not published",
        "| common | 0123456789ab | feedfacefeed | manyforge-build:abc | gcc 12.4.0 |",
    ],
    ids=range(13),
)
def test_the_report_says(out, said):
    assert said in report(read_manifest(with_format_1_manifest(out)))


def test_the_slowest_files_come_first_and_quick_ones_are_left_out(out):
    manifest = read_manifest(with_format_1_manifest(out))
    compiles = CompileStats(slowest={"quick.c": 0.2, "b.cu": 3.0, "a.cu": 75.0})
    jobs = (replace(manifest.jobs[0], compiles=compiles),)
    text = report(replace(manifest, jobs=jobs))
    assert "| a.cu | common | 1 min 15 s |\n| b.cu |" in text
    assert "quick.c" not in text


def test_trials_that_did_not_pass_give_their_reason():
    trials = [
        Trial(file="a.whl", python="3.8", status="not run", reason="numpy has no wheel"),
        Trial(file="a.whl", python="3.9", status="failed", reason="import failed"),
    ]
    rows = trials_table(trials, [], {"a.whl": 1, "b.whl": 1}).splitlines()[2:]
    outcomes = [row.split("|")[-2].strip() for row in rows]
    assert outcomes == ["not run: numpy has no wheel", "failed: import failed", "not validated"]


def test_wheels_of_one_name_are_not_mistaken_for_each_other(store, out):
    store.run(out, store.result("a", {wheel(): b"1"}), store.result("b", {wheel(): b"22"}))
    text = (out / "report.md").read_text()
    assert "| 1 byte |  |  | not validated |" in text
    assert "| 2 bytes |  |  | rejected; not validated |" in text


@given(MARKUP)
@example("a\\|b")
@example("1. <img src=x> [a](b) __init__.py")
@example("1.")
def test_any_text_is_shown_as_it_is(value):
    for markdown, blocks in [
        (table(["h"], [[value]]), "td_open"),
        (bullets([value]), "paragraph_open"),
    ]:
        tokens = PARSER.parse(markdown)
        assert [token.type for token in tokens].count(blocks) == 1
        inline = [token for token in tokens if token.type == "inline"][-1]
        assert {child.type for child in inline.children} == {"text"}
        assert "".join(child.content for child in inline.children) == " ".join(value.split())


@given(MARKUP)
@example("```\n# title\n````")
def test_compiler_output_cannot_leave_its_block(value):
    (token,) = PARSER.parse(block(value))
    assert token.content == value.rstrip() + "\n"


def test_the_report_is_appended_to_the_step_summary(store, out, tmp_path, monkeypatch):
    summary = tmp_path / "summary"
    summary.write_text("before\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    store.run(out, store.result("a", {wheel(): b"1"}))
    assert summary.read_text() == f"before\n{(out / 'report.md').read_text()}\n"


def test_the_step_summary_stays_within_its_limit(tmp_path, monkeypatch):
    summary = tmp_path / "summary"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    for _ in range(3):
        append_summary("éééé\n" * 100_000)
    assert SUMMARY_LIMIT - 100 < summary.stat().st_size <= SUMMARY_LIMIT
    assert summary.read_text().endswith("éééé\n\nThe rest did not fit here; see report.md.\n")


def test_an_annotation_is_one_command_whatever_its_text():
    finding = Finding(check="a,b::c", severity="error", path="x", message="100%\n::stop-commands::")
    trial = Trial(file="a.whl", python="3.8", status="not run", reason="no\rwheel")
    assert annotations([FileReport(file="a.whl", findings=(finding,))], [trial]) == [
        "::error title=a%2Cb%3A%3Ac::a.whl: x: 100%25%0A::stop-commands::",
        "::warning title=not run on Python 3.8::a.whl: no%0Dwheel",
    ]


def test_annotations_beyond_githubs_limit_are_counted():
    trials = [Trial(file=f"{n}.whl", python="3.8", status="failed") for n in range(25)]
    lines = annotations([], trials)
    assert len(lines) == 10
    assert lines[-1].endswith("16 more are in the report")
