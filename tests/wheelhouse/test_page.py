"""report.html, as text and in Chromium."""

import itertools
import shutil
from dataclasses import replace

import pytest

from manyforge.model.results import (
    CompileStats,
    Failure,
    FileReport,
    Finding,
    JobResult,
    MemberSize,
    Span,
    Trial,
)
from manyforge.reports.manifest import Manifest, read_manifest
from manyforge.reports.page import report_page
from manyforge.reports.page.timeline import savings, timeline_of
from manyforge.wheelhouse.folder import Wheelhouse
from manyforge.wheelhouse.records import record_of
from tests.helpers import make_job, write_files
from tests.publish.helpers import Page
from tests.wheelhouse.helpers import wheel, with_format_1_manifest

MARKUP = '</pre><script>document.title = "ran"</script><img src=x>\x1b[31m & "'
CODE = {"8.0": 30_000_000, "9.0": 40_000_000, "9.0 PTX": 5_000_000}
LARGEST = (MemberSize(path="demo/_C.so", size=90_000_000, device_code=CODE),)


def record(id, *spans, status="built", needs=(), **more):
    job = make_job(id, needs=needs)
    return record_of(JobResult(job=job, status=status, timeline=spans, **more))


def test_the_timeline_shows_what_was_waited_for_and_leaves_out_the_time_between_runs():
    core = record("core", Span("build", 1000, 30))
    top = record("top", Span("waiting", 1000, 30), Span("build", 1030, 20), needs=("core",))
    timeline = timeline_of([core, top, record("later", Span("validate", 90_000, 50))])
    pieces = [(piece.kind, piece.left, piece.width) for _, row in timeline.rows for piece in row]
    assert pieces == [("build", 0, 30), ("wait", 0, 30), ("build", 30, 20), ("validate", 50, 50)]
    assert timeline.rows[1][1][0].title == "waiting for core: 30.0 s"
    assert timeline.has_pauses and timeline.ticks[-1] == "1 min 40 s"


def test_it_says_what_the_caches_saved():
    compiles = CompileStats(compiled=1, cached=2, shared=3)
    jobs = [record("a", status="cached", saved_seconds=90), record("b", compiles=compiles)]
    assert list(savings(jobs)) == [
        "The job cache gave 1 of 2 jobs, whose builds once took 1 min 30 s.",
        "Of 6 objects, 2 came from the compiler cache and 3 from another Python's build.",
    ]


def test_a_manifest_of_the_first_release_gives_a_page(out):
    page = report_page(read_manifest(with_format_1_manifest(out)), out)
    assert page.index("a.cu(3): error") < page.index("<h2>Matrix")


def failed(store, id):
    report = FileReport(
        file=MARKUP,
        findings=(Finding(check=MARKUP, severity="error", path=MARKUP, message=MARKUP),),
        largest=(MemberSize(path=MARKUP, size=9, device_code={MARKUP: 4}),),
    )
    trial = Trial(file="", python=MARKUP, status="failed", reason=MARKUP, versions={"a": MARKUP})
    failure = Failure(cause=MARKUP, next_step=MARKUP, excerpt=MARKUP)
    return store.result(id, failure=failure, warnings=(MARKUP,), reports=(report,), trials=(trial,))


def test_a_builds_output_stays_text_and_nothing_is_fetched(store, out):
    write_files(out, {"logs/a.txt": MARKUP})
    store.run(out, failed(store, "a"))
    text = (out / "report.html").read_text()
    page = Page(text.replace("<pre>", '<pre class="pip">'))
    assert page.tags.isdisjoint({"script", "img", "link"}) and "\x1b" not in text
    assert {link["href"] for link in page.links} == {"#job-0", "#closed", "./logs/a.txt"}
    assert set(page.commands["pip"]) == {MARKUP.replace("\x1b[31m", "")}


def test_somebody_elses_page_is_kept(store, out):
    write_files(out, {"report.html": "mine"})
    store.run(out, store.result("a", {wheel(): b"1"}))
    assert (out / "displaced/report.html").read_text() == "mine"


def test_a_later_validation_reaches_the_page_until_it_passes(store, out):
    [result] = store.run(out, store.result("a", {wheel(): b"1"}))
    trial = Trial(file=wheel(), python="3.11", status="failed", reason="no kernel image")
    Wheelhouse(out).add_trials({replace(result.artifacts[0], sha256="other"): [trial]})
    assert not read_manifest(out).incomplete()
    Wheelhouse(out).add_trials({result.artifacts[0]: [trial]})
    [reason] = read_manifest(out).incomplete()
    assert "validation failed on Python 3.11 without a GPU: no kernel image" in reason
    assert reason in (out / "report.html").read_text()
    Wheelhouse(out).add_trials({result.artifacts[0]: [replace(trial, status="passed")]})
    assert not read_manifest(out).incomplete()


def thousand_jobs(store):
    cells = itertools.product(range(40), ("12.4", "12.6", "12.8", "12.9", "13.0"), range(9, 14))
    for number, (torch, cuda, minor) in enumerate(cells):
        job = make_job(f"wheel_{number}", torch=f"2.{torch}", cuda=cuda, python=f"3.{minor}")
        name, start = wheel(version=f"1+{number}"), number // 8 * 60
        spans = (
            Span("waiting", 0, start),
            Span("build", start, 45),
            Span("validate", start + 45, 15),
        )
        report = FileReport(file=name, gpu_archs=("8.0", "9.0"), largest=LARGEST)
        result = store.result(job, {name: b"1"}, reports=(report,), timeline=spans)
        yield record_of(failed(store, job) if number % 97 == 3 else result)


@pytest.mark.exhaustive
@pytest.mark.parametrize("width", [390, 1280])
def test_in_chromium_a_cell_of_a_thousand_jobs_is_one_click_away(store, out, width):
    from playwright.sync_api import sync_playwright

    write_files(out, {"logs/wheel_998.txt": "its last line\n"})
    (out / "report.html").write_text(report_page(Manifest(jobs=tuple(thousand_jobs(store))), out))
    assert (out / "report.html").stat().st_size < 3_000_000
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, fetched = browser.new_page(viewport={"width": width, "height": 900}), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((out / "report.html").as_uri())
        assert (page.title(), fetched) == ("demo 1: incomplete", [page.url])
        assert page.locator("h2").first.inner_text() == "Failures"
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".grids a").count() == page.locator(".track").count() + 11 == 1000
        page.click(".grids a[title=wheel_998]")
        shown = page.locator("aside:visible").inner_text()
        assert all(text in shown for text in ("demo-1+998-", "9.0: 40.0 MB", "its last line"))
        page.click("aside:visible .close")
        assert page.locator("aside:visible").count() == 0


@pytest.mark.parametrize(
    ("on_gpu", "said"),
    [
        ((False, False), "No GPU has tried the wheels."),
        ((True, False), "No GPU has tried 1 of the 2 GPU wheels."),
        ((True, True), "Every GPU wheel has passed its test on a GPU."),
    ],
)
def test_both_reports_name_the_release_and_say_what_a_gpu_has_tried(store, out, on_gpu, said):
    results = []
    for python, ran in zip(("cp311", "cp312"), on_gpu, strict=True):
        file = wheel(python, "1.0+cu124")
        trial = Trial(file=file, python="3.11", status="passed", on_gpu=ran)
        results.append(store.result(python, {file: b"1"}, trials=(trial,)))
    store.run(out, *results)
    page, text = ((out / name).read_text() for name in ("report.html", "report.md"))
    assert "<h1>demo 1.0</h1>" in page and f"Complete.</b> {said}" in page
    assert f"**demo 1.0**\n\n**Complete.** Jobs: 2 built. {said}" in text
