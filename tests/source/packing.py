"""Looking at the source as a build would get it."""

import os
import subprocess
from pathlib import Path
from tempfile import mkdtemp

from manyforge.source.snapshot import take_snapshot
from tests.helpers import git


def snapshot_of(tree, **options):
    with take_snapshot(tree, **options) as snapshot:
        return snapshot


def names_in(tree, **options):
    return set(snapshot_of(tree, **options).members)


def tar_of(tree, scratch, **options):
    target = Path(mkdtemp(dir=scratch)) / "source.tar"
    with take_snapshot(tree, **options) as snapshot:
        snapshot.pack(target)
    return target


def unpacked(tree, scratch, **options):
    archive = tar_of(tree, scratch, **options)
    folder = archive.with_name("project")
    folder.mkdir()
    subprocess.run(["tar", "--no-same-owner", "-xf", archive, "-C", folder], check=True)
    return folder


def clone(origin, target, *options):
    git(origin, "clone", "--quiet", *options, origin.as_uri(), target)
    return target


def everything_in(folder):
    """Each file's bytes and time, `.git` too."""
    paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
