"""Source distributions: the same bytes from the same source, and building from one alone."""

import gzip
import shutil
import tarfile
from pathlib import Path


def normalise(sdist: Path, output: Path, epoch: int) -> Path:
    """Back ends stamp members with the time of the build."""
    target = output / sdist.name
    with (
        tarfile.open(sdist) as source,
        target.open("wb") as raw,
        gzip.GzipFile(filename="", mode="wb", fileobj=raw, mtime=epoch) as packed,
        tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive,
    ):
        for member in source:
            plain = member.replace(mtime=epoch, uid=0, gid=0, uname="", gname="", deep=False)
            plain.pax_headers = {}
            archive.addfile(plain, source.extractfile(member) if member.isreg() else None)
    return target


def replace_source(project: Path, sdist: Path) -> Path:
    """Leave nothing in `project` but the unpacked sdist, and return its folder."""
    for entry in project.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    with tarfile.open(sdist) as archive:
        archive.extractall(project, filter="data")
    return next(project.iterdir())
