"""A folder for twine or uv to upload, made only if PyPI would take all of the release."""

import shutil
from dataclasses import replace
from pathlib import Path

from manyforge.checks.pypi import pypi
from manyforge.checks.reading import read_subject
from manyforge.errors import UsageError
from manyforge.files import replacing
from manyforge.publish.candidates import Candidate, passed_jobs, verified
from manyforge.publish.catalog import IndexSettings
from manyforge.publish.parallel import Watcher, map_parallel, refuse
from manyforge.reports.manifest import read_manifest


def gather_for_pypi(
    wheelhouse: Path, folder: Path, watcher: Watcher, *, partial: bool, dry_run: bool
) -> list[Path]:
    """Copy the release only if all of it is fit, because PyPI never replaces a file."""
    jobs = passed_jobs(read_manifest(wheelhouse), partial=partial, watcher=watcher)
    candidates = verified(wheelhouse, jobs, IndexSettings(), watcher)
    expected = {item.file: job.checks for job in jobs for item in job.artifacts}

    def refusals(candidate: Candidate, _progress: object) -> list[str]:
        file = candidate.entry.file
        faults = pypi(
            read_subject(candidate.path, hashed=False), replace(expected[file], for_pypi=True)
        )
        return [f"{file}: {message}" for _, _, message in faults]

    if found := [
        line for lines in map_parallel("checking", refusals, candidates, watcher) for line in lines
    ]:
        refuse("the release is not fit for PyPI", found, "mend these, or use an index of your own")
    targets = {candidate.path: folder / candidate.entry.file for candidate in candidates}
    if strays := sorted({*folder.glob("*")} - {*targets.values()}):
        raise UsageError(
            f"{folder} holds {strays[0].name}, which would be uploaded with the release",
            next_step="name an empty folder",
        )
    for source, target in () if dry_run else targets.items():
        with replacing(target) as copy:
            shutil.copyfile(source, copy)
    return list(targets.values())
