"""Small tar files for the daemon, made in memory."""

import hashlib
import io
import json
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath

from manyforge.daemon.connection import docker_platform


@dataclass(frozen=True)
class TarEntry:
    path: str
    content: bytes = b""
    link: str | None = None
    mode: int = 0o755


def tar_of(entries: Iterable[TarEntry], folders: dict[str, int] | None = None) -> bytes:
    """Given `folders` and their modes, every parent folder is listed too."""
    unique = {entry.path: entry for entry in entries}
    if folders is not None:
        parents = {str(up) for path in (*unique, *folders) for up in PurePosixPath(path).parents}
        folders = dict.fromkeys(parents - {"."}, 0o755) | folders
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for folder, mode in sorted((folders or {}).items()):
            member = tarfile.TarInfo(folder)
            member.type, member.mode = tarfile.DIRTYPE, mode
            archive.addfile(member)
        for entry in unique.values():
            member = tarfile.TarInfo(entry.path)
            member.size, member.mode = len(entry.content), entry.mode
            if entry.link:
                member.type, member.linkname = tarfile.SYMTYPE, entry.link
            archive.addfile(member, io.BytesIO(entry.content))
    return buffer.getvalue()


def image_archive(name: str, root: bytes, arch: str) -> bytes:
    """Pack an image for `docker load`. An import gets the wrong processor on older daemons."""
    system, _, processor = docker_platform(arch).partition("/")
    created = datetime.now(UTC).isoformat()
    config = {
        "architecture": processor,
        "os": system,
        "created": created,
        "config": {},
        "history": [{"created": created, "created_by": "manyforge"}],
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(root).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    return tar_of(
        [
            TarEntry("layer.tar", root),
            TarEntry("config.json", json.dumps(config).encode()),
            TarEntry("manifest.json", json.dumps(manifest).encode()),
        ]
    )
