import io
import re
import struct
import tarfile


def only(findings, *patterns):
    """Assert that the findings are exactly those that the patterns describe."""
    assert len(findings) == len(patterns), findings
    for finding, pattern in zip(findings, patterns, strict=True):
        assert re.match(pattern, finding), finding


def make_tar(path, members, mode="w:gz"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def with_bytes(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


def segment_offsets(elf, type):
    """Where the program headers of that type are."""
    (start,), (count,) = struct.unpack_from("<Q", elf, 32), struct.unpack_from("<H", elf, 56)
    offsets = (start + 56 * number for number in range(count))
    return [offset for offset in offsets if struct.unpack_from("<L", elf, offset) == (type,)]
