import hashlib
import shutil
from pathlib import Path

from manyforge.model.job import Plan
from manyforge.model.results import Artifact, JobResult
from manyforge.reports.manifest import read_manifest
from manyforge.wheelhouse.folder import Wheelhouse
from tests.helpers import make_job


def wheel(python="cp311", version="1.0"):
    return f"demo-{version}-{python}-{python}-manylinux_2_28_x86_64.whl"


class Store(dict):
    """Files by SHA-256, and results that name them."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def artifact(self, name, data):
        digest = hashlib.sha256(data).hexdigest()
        self[digest] = self.folder / digest
        self[digest].write_bytes(data)
        return Artifact(file=name, sha256=digest, size=len(data))

    def result(self, job, files=None, *, rejected=None, **changes):
        return JobResult(
            job=make_job(job) if isinstance(job, str) else job,
            artifacts=tuple(self.artifact(*item) for item in (files or {}).items()),
            rejected=tuple(self.artifact(*item) for item in (rejected or {}).items()),
            **{"status": "built" if files else "failed", **changes},
        )

    def run(self, folder, *results):
        house = Wheelhouse(folder)
        house.begin(plan_of(*results))
        recorded = [house.record(result, self) for result in results]
        house.finish()
        return recorded


def plan_of(*results):
    return Plan(jobs=tuple(result.job for result in results))


def jobs_in(folder):
    return {job.id: job for job in read_manifest(folder).jobs}


def files_in(folder):
    paths = [*folder.rglob("*.whl"), *folder.rglob("*.tar.gz")]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def listed_truly(folder):
    """Return the listed paths, having checked each against the disk."""
    listed = set()
    for job in read_manifest(folder).jobs:
        for path, item in job.files().items():
            assert hashlib.sha256((folder / path).read_bytes()).hexdigest() == item.sha256
            listed.add(path)
    return listed


def with_format_1_manifest(folder):
    """The fixture is never edited: every release must open it."""
    folder.mkdir(exist_ok=True)
    shutil.copyfile(Path(__file__).with_name("manifest-format-1.json"), folder / "manifest.json")
    return folder
