"""An sdist as the source gets the guards of `check`, whichever tool packed it."""

import gzip
import io
import tarfile
import zipfile

import pytest

from manyforge.checks.reading import read_subject
from manyforge.source.released import unpacked
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.unpack import unpack

ATTRIBUTES = b"\0\5\x16\7 of macOS"


def tar(*members):
    """Each is a name, its content and the fields of its header."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, data, fields in members:
            member = tarfile.TarInfo(name)
            for field, value in {"size": len(data), **fields}.items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(packed.getvalue(), compresslevel=0)


def zipped(*members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data, mode in members:
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            archive.writestr(member, data)
    return packed.getvalue()


def link(name, target, kind=tarfile.SYMTYPE):
    return name, b"", {"type": kind, "linkname": target}


def with_zip_field(offset, value):
    data = bytearray(zipped(("demo/setup.py", b"A = 1", 0)))
    data[offset] = data[data.find(b"PK\1\2") + offset + 2] = value
    return data


def declaring(size):
    member = tarfile.TarInfo("demo/data")
    member.size = size
    return gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(4096))


SETUP = ("demo/setup.py", b"A = 1", {})
REFUSED = {
    "changed.tar.gz": (tar(SETUP).replace(b"A = 1", b"A = 9"), "CRC"),
    "changed.zip": (zipped(("demo/setup.py", b"A = 1", 0)).replace(b"A = 1", b"A = 9"), "CRC"),
    "cut.tar.gz": (gzip.compress(gzip.decompress(tar(SETUP, SETUP))[:1024]), "cut off"),
    "large.tar.gz": (declaring(65 * 10**9), "more than 64 GB"),
    "deflate64.zip": (with_zip_field(8, 9), "compression method"),
    "password.zip": (with_zip_field(6, 1), "password"),
    "up.tar.gz": (tar(SETUP, ("demo/../../x", b"", {})), "outside"),
    "up.zip": (zipped(("..\\x", b"", 0)), "outside"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_check_refuses_is_not_unpacked(tmp_path, name):
    data, why = REFUSED[name]
    (sdist := tmp_path / name).write_bytes(data)
    assert why in read_subject(sdist).damage[0][2]
    with pytest.raises(BadArchive, match=why):
        unpack(sdist, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "members",
    [
        [link("a", "../beside")],
        [link("a", "../beside", tarfile.LNKTYPE)],
        [link("a", ".."), link("a/b", "x")],
        [link("a", ".."), ("a/b", b"", {})],
        [link("a", "b/.."), link("b", ".")],
        [("a", b"", {"type": tarfile.FIFOTYPE})],
    ],
)
def test_no_link_leads_out(tmp_path, members):
    (sdist := tmp_path / "demo.tar.gz").write_bytes(tar(*members))
    with pytest.raises(BadArchive):
        unpack(sdist, tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} <= {"demo.tar.gz", "out"}


PACKED_ELSEWHERE = {
    "macos.tar.gz": tar(
        ("./._demo", ATTRIBUTES, {}),
        ("./demo", b"", {"type": tarfile.DIRTYPE, "mode": 0o400}),
        ("./demo/first", b"x", {"mode": 0, "mtime": 2**40}),
        link("./demo/é.py", "./demo/first", tarfile.LNKTYPE),
        ("./demo/._é.py", ATTRIBUTES, {}),
        ("./demo/sub/run", b"", {"mode": 0o4700, "mtime": -1}),
        link("./demo/link", "sub/run"),
    ),
    "mixed.zip": zipped(
        ("__MACOSX/demo/._first", ATTRIBUTES, 0),
        (".DS_Store", b"", 0),
        ("demo\\sub\\", b"", 0),
        ("demo\\first", b"x", 0),
        ("demo/@@.py", b"x", 0),
        ("demo/sub/run", b"", 0o100755),
        ("demo/link", b"sub/run", 0o120777),
    ).replace(b"@@", "é".encode()),
}


@pytest.mark.parametrize("name", PACKED_ELSEWHERE)
def test_other_systems_archives_give_the_same_tree(tmp_path, name):
    (sdist := tmp_path / name).write_bytes(PACKED_ELSEWHERE[name])
    with unpacked(sdist) as top:
        assert sorted(path.name for path in top.iterdir()) == ["first", "link", "sub", "é.py"]
        assert (top / "é.py").read_bytes() == b"x"
        assert str((top / "link").readlink()) == "sub/run"
        assert [(top / file).stat().st_mode & 0o7777 for file in ("first", "link")] == [
            0o644,
            0o755,
        ]
