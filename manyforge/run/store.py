"""Files by their SHA-256: how source, wheels and logs pass between the steps of a run."""

import os
import secrets
import shutil
from pathlib import Path

from manyforge.client_files import OwnFolder, cache_folder, locked
from manyforge.files import replacing, sha256_of
from manyforge.model.results import Artifact
from manyforge.wheelhouse.handover import BLOBS

_RUNS = "runs"
_HELD = "held"


class Store:
    """A run works in a folder of its own, so that pruning the cache cannot take its files."""

    def __init__(self) -> None:
        root = cache_folder()
        self._kept = root / BLOBS
        self._kept.mkdir(parents=True, exist_ok=True)
        (root / _RUNS).mkdir(exist_ok=True)
        with locked(root / f"{_RUNS}.lock"):
            OwnFolder.remove_abandoned((root / _RUNS).iterdir(), _HELD)
            self._own = OwnFolder(root / _RUNS / secrets.token_hex(8), _HELD)
        self._own.path.chmod(0o700)  # it holds the source

    def path(self, artifact: Artifact) -> Path:
        """The file's path in this run. It ends in the real name, which installers read."""
        return self._own.path / artifact.sha256 / artifact.file

    def scratch(self, name: str = "") -> Path:
        """A path to write a file to, for `add`."""
        return self._own.path / f"new-{name or secrets.token_hex(8)}"

    def add(self, scratch: Path, name: str) -> Artifact:
        artifact = Artifact(file=name, sha256=sha256_of(scratch), size=scratch.stat().st_size)
        self.path(artifact).parent.mkdir(exist_ok=True)
        scratch.replace(self.path(artifact))
        return artifact

    def add_copy(self, source: Path) -> Artifact:
        with replacing(scratch := self.scratch()) as partial:  # it names the disk that is full
            shutil.copyfile(source, partial)
        return self.add(scratch, source.name)

    def accept(self, scratch: Path, artifact: Artifact) -> bool:
        """Take in a file that should be `artifact`, and say whether it is."""
        return self.add(scratch, artifact.file) == artifact

    def keep(self, artifact: Artifact) -> None:
        """Keep the file in the cache after this run."""
        _link(self.path(artifact), link := self.scratch())
        link.replace(self._kept / artifact.sha256)
        link.unlink(missing_ok=True)  # renaming onto another link to the same file does nothing

    def recall(self, artifact: Artifact) -> bool:
        """Make a kept file available to this run, unless it is gone or damaged."""
        if self.path(artifact).exists():
            return True
        try:
            _link(self._kept / artifact.sha256, link := self.scratch())
        except FileNotFoundError:
            return False
        os.utime(link)  # pruning goes by last use
        return self.accept(link, artifact)

    def close(self) -> None:
        self._own.remove()


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has links
        shutil.copyfile(source, target)
