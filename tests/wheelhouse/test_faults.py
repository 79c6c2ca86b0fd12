import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from manyforge.errors import UnfitEnvironment
from manyforge.files import PARTIAL_SUFFIX
from manyforge.reports.manifest import read_manifest
from manyforge.wheelhouse import ledger, staging
from manyforge.wheelhouse.folder import Wheelhouse
from tests.helpers import write_files
from tests.wheelhouse.helpers import files_in, jobs_in, listed_truly, plan_of, wheel

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
A, B, C, D = (wheel(python) for python in ("cp38", "cp39", "cp310", "cp311"))
CHANGES = ("open", "os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir")


def started(function, *arguments):
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    return process


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    raise KeyboardInterrupt


def run_until(point, stop, store, out, results):
    """Stop just before the file operation with this number, and exit with 0 if there is none."""
    count = itertools.count()
    sys.addaudithook(lambda event, _: event in CHANGES and next(count) == point and stop())
    house = Wheelhouse(out)
    try:
        house.begin(plan_of(*results))
        try:
            for result in results:
                house.record(result, store)
        finally:
            house.finish()
    except KeyboardInterrupt:
        os._exit(130)
    os._exit(0)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "code"), [(kill, -9), (interrupt, 130)])
def test_stopped_before_any_file_operation_the_folder_tells_the_truth(store, tmp_path, stop, code):
    old = {A: b"old a", B: b"old b", C: b"same", D: b"old d"}
    store.run(
        tmp_path / "old",
        *(store.result(id, {f: old[f]}) for id, f in zip("abcd", old, strict=True)),
    )
    write_files(tmp_path / "old", {"theirs.whl": b"theirs"})
    renamed = B.replace("1.0", "1.1")
    results = [
        store.result("a", {A: b"new a"}),
        store.result("b", {renamed: b"new b"}),
        store.result("c", {C: b"same"}),
        store.result("d", rejected={D: b"new d"}),
    ]
    new = {A: b"new a", renamed: b"new b", C: b"same", f"rejected/{D}": b"new d"}
    whole = {*old.items(), *new.items(), ("theirs.whl", b"theirs")}
    for point in itertools.count():
        out = shutil.copytree(tmp_path / "old", tmp_path / "out")
        process = started(run_until, point, stop, store, out, results)
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == code
        files, manifest = files_in(out), read_manifest(out)
        assert set(files.items()) <= whole
        unlisted = set(files) - listed_truly(out) - {"theirs.whl"}
        assert unlisted <= {item.file for item in manifest.moving}
        offered = {item.file: files[item.file] for job in manifest.jobs for item in job.artifacts}
        assert offered == old or (offered.items() <= new.items() and manifest.incomplete())

        store.run(out, *results)
        assert files_in(out) == {**new, "theirs.whl": b"theirs"}
        assert not list(out.rglob("*partial"))
        shutil.rmtree(out)
    assert point > 50


@pytest.mark.slow
def test_runs_into_one_folder_lose_nothing_of_each_other(store, out):
    def results(run):
        own = [store.result(f"own_{run}_{n}", {wheel(f"cp{run}{n}"): b"x"}) for n in range(10)]
        return own + [store.result(f"both_{n}", {wheel(f"py{n}"): bytes([run])}) for n in range(10)]

    processes = [started(store.run, out, *work) for work in [results(run) for run in range(3)]]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    assert listed_truly(out) == set(files_in(out))
    assert len(files_in(out)) == 40
    assert read_manifest(out).incomplete() == ()
    assert not (out / "displaced").exists()


def test_a_disk_that_fills_within_a_wheel_leaves_no_part_of_it(store, out, monkeypatch):
    def copy_half(source, target):
        target.write_bytes(source.read_bytes()[:2])
        raise OSError(errno.ENOSPC, "No space left on device")

    store.run(out, store.result("a", {A: b"old"}))
    monkeypatch.setattr(staging, "_copy", copy_half)
    with pytest.raises(UnfitEnvironment) as caught:
        store.run(out, store.result("a", {A: b"newer"}))
    assert caught.value.cause == f"no space left for {out / A}"
    assert files_in(out) == {A: b"old"}
    assert listed_truly(out) == {A}
    assert not list(out.rglob("*partial"))
    assert read_manifest(out).incomplete()


@pytest.mark.parametrize("good_writes", range(4))
def test_a_disk_that_fills_within_the_manifest_leaves_it_true(store, out, monkeypatch, good_writes):
    store.run(out, store.result("a", {A: b"old"}))
    result, count, write = store.result("a", {A: b"new"}), itertools.count(), Path.write_bytes

    def write_half(path, data):
        if next(count) < good_writes:
            return write(path, data)
        write(path, data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UnfitEnvironment, match="no space left"):
        patch.setattr(Path, "write_bytes", write_half)
        store.run(out, result)
    listed_truly(out)
    store.run(out, result)
    assert files_in(out) == {A: b"new"}


@pytest.mark.slow
def test_the_manifest_is_not_rewritten_for_each_of_a_thousand_jobs(store, out, monkeypatch):
    writes, write = [], ledger.write_manifest
    monkeypatch.setattr(ledger, "write_manifest", lambda *given: writes.append(write(*given)))
    for data in (b"first", b"again"):
        store.run(out, *(store.result(f"w_{n}", {wheel(f"cp{n}"): data}) for n in range(1005)))
    assert len(writes) < 200
    assert len(listed_truly(out)) == 1005
    assert all(job.ok for job in jobs_in(out).values())


def test_a_partial_log_is_removed_once_no_run_can_be_writing_it(store, out):
    living = Wheelhouse(out)
    living.begin(plan_of(store.result("a")))
    write_files(out, {f"logs/.0{PARTIAL_SUFFIX}": "half a log"})
    store.run(out, store.result("b"))
    assert len(list(out.rglob("*partial"))) == 1
    living.finish()
    store.run(out, store.result("b"))
    assert not list(out.rglob("*partial"))
