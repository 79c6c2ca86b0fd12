"""Images kept in a folder or a bucket. A layer that several images share is stored once."""

import gzip
import hashlib
import io
import json
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from manyforge.client_files import cache_folder
from manyforge.daemon.connection import Daemon
from manyforge.errors import UnfitEnvironment
from manyforge.files import ChunkReader
from manyforge.storage.open import open_storage

_FOLDER = "images/1"  # the number is the format
_CHUNK = 1 << 20


class ImageCache:
    def __init__(self, daemon: Daemon, url: str, check_open: Callable[[], None]) -> None:
        self._check_open = check_open
        self._daemon = daemon
        self._storage = open_storage(url)
        self.is_bucket = self._storage.is_bucket
        self._damaged: set[str] = set()  # as when a bucket has let a layer expire

    def has(self, name: str) -> bool:
        return name not in self._damaged and self._storage.exists(_index_key(name))

    def save(self, name: str) -> None:
        """Save an image. Its index is written last, so an interrupted save leaves no image."""
        saved = io.BufferedReader(ChunkReader(self._daemon.api.get_image(name)), _CHUNK)
        members: list[dict[str, object]] = []
        with _scratch() as scratch, tarfile.open(fileobj=saved, mode="r|") as archive:
            for member in archive:
                if member.issym():
                    members.append({"name": member.name, "link": member.linkname})
                elif member.isfile() and (content := archive.extractfile(member)):
                    digest = self._store(content, Path(scratch), anew=name in self._damaged)
                    members.append({"name": member.name, "size": member.size, "sha256": digest})
        self._storage.write(_index_key(name), json.dumps({"members": members}).encode())

    def load(self, name: str) -> bool:
        index = self._storage.read(_index_key(name))
        if index is None:
            return False
        try:
            with _scratch() as scratch:
                archive = self._archive(json.loads(index)["members"], Path(scratch) / "blob")
                for event in self._daemon.api.load_image(archive) or ():
                    if "error" in event:
                        raise UnfitEnvironment(
                            f"the daemon does not take the saved image {name}: {event['error']}",
                            next_step="run `manyforge doctor`",
                        )
        except (ValueError, KeyError, TypeError) as error:
            self._damaged.add(name)
            raise UnfitEnvironment(
                f"the saved image {name} is damaged: {error}",
                next_step="run once without --cache-read-only, which saves it again",
            ) from error
        return True

    def _store(self, content: IO[bytes], scratch: Path, *, anew: bool) -> str:
        plain, packed = scratch / "plain", scratch / "packed"
        digest = hashlib.sha256()
        with plain.open("wb") as target:
            for chunk in self._chunks(content):
                digest.update(chunk)
                target.write(chunk)
        key = _blob_key(digest.hexdigest())
        if anew or not self._storage.exists(key):
            with plain.open("rb") as source, gzip.GzipFile(packed, "wb", 1, mtime=0) as zipped:
                for chunk in self._chunks(source):
                    zipped.write(chunk)
            self._storage.upload(packed, key)
        return digest.hexdigest()

    def _chunks(self, stream: IO[bytes] | gzip.GzipFile) -> Iterator[bytes]:
        while chunk := stream.read(_CHUNK):
            self._check_open()
            yield chunk

    def _archive(self, members: list[dict[str, Any]], blob: Path) -> Iterator[bytes]:
        for member in members:
            header = tarfile.TarInfo(member["name"])
            if "link" in member:
                header.type, header.linkname = tarfile.SYMTYPE, member["link"]
                yield header.tobuf()
                continue
            header.size = member["size"]
            yield header.tobuf()
            yield from self._content(member["sha256"], blob)
            if padding := -header.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
        yield bytes(2 * tarfile.BLOCKSIZE)

    def _content(self, expected: str, blob: Path) -> Iterator[bytes]:
        key = _blob_key(expected)
        if not re.fullmatch("[0-9a-f]{64}", expected) or not self._storage.download(key, blob):
            raise ValueError(f"{key} is missing")
        digest = hashlib.sha256()
        try:
            with gzip.open(blob) as content:
                for chunk in self._chunks(content):
                    digest.update(chunk)
                    yield chunk
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{key}: {error}") from error
        if digest.hexdigest() != expected:
            raise ValueError(f"{key} has other content than its name says")


def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder outside /tmp, which may be held in memory."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="image-", dir=cache_folder())


def _index_key(name: str) -> str:
    return f"{_FOLDER}/{name.replace(':', '-')}.json"


def _blob_key(digest: str) -> str:
    return f"{_FOLDER}/blobs/{digest}.gz"
