"""Move the entries that a job made or used between machines."""

import tarfile
from contextlib import suppress
from pathlib import Path

from manyforge.compiler_cache import store
from manyforge.compiler_cache.call_log import read_call_log
from manyforge.compiler_cache.digests import digest_bytes
from manyforge.compiler_cache.install import ShimSettings

_LARGEST_ENTRY = 2 << 30


def export_used(settings: ShimSettings, tar: Path) -> None:
    names = {note["entry"] for note in read_call_log(str(settings.work)) if "entry" in note}
    with tarfile.open(tar, "w") as archive:
        for name in sorted(names):
            path = Path(store.entry_path(str(settings.cache), name))
            with suppress(FileNotFoundError), path.open("rb") as stream:  # pruned meanwhile
                member = tarfile.TarInfo(name)
                member.size = stream.seek(0, 2)
                stream.seek(0)
                archive.addfile(member, stream)


def import_entries(settings: ShimSettings, tar: Path) -> None:
    """Take the sound entries and ignore the rest: at worst, their objects are compiled again."""
    cache = str(settings.cache)
    with suppress(tarfile.TarError, EOFError), tarfile.open(tar, "r:") as archive:
        for member in archive:
            plain = member.isreg() and not member.issparse() and member.size <= _LARGEST_ENTRY
            if not plain or not store.ENTRY_NAME.fullmatch(member.name):
                continue
            stream = archive.extractfile(member)
            if stream is None or Path(store.entry_path(cache, member.name)).exists():
                continue
            with suppress(store.Damaged):
                entry = store.parse_entry(stream.readline(), stream.readline(), member.name)
                if digest_bytes(content := stream.read()) == entry.content_digest:
                    store.write_entry(cache, entry, content)
