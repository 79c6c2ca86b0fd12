"""The limits on archives, at their real size."""

import struct
import tarfile
import zipfile

import pytest

from tests.checks.making import only

TOO_MUCH = 64_000_000_001


def test_a_zip_is_refused_by_the_size_that_it_declares(found, tmp_path):
    with zipfile.ZipFile(tmp_path / "demo-1.0-py3-none-any.whl", "w") as archive:
        archive.writestr("demo/weights", b"")
        archive.getinfo("demo/weights").file_size = TOO_MUCH
    only(found(tmp_path / "demo-1.0-py3-none-any.whl"), "error archive : .* more than 64 GB")


def test_a_tar_is_refused_before_its_large_member_is_read(found, tmp_path):
    header = tarfile.TarInfo("demo-1.0/weights")
    header.size = TOO_MUCH
    (tmp_path / "demo.tar").write_bytes(header.tobuf() + bytes(1024))
    only(found(tmp_path / "demo.tar"), "error archive : .* more than 64 GB")


@pytest.mark.parametrize(
    ("listed", "count"),
    [(1, 1_000_001), pytest.param(1_000_001, 1, marks=pytest.mark.slow)],
    ids=["before its listing is read", "although it declares fewer"],
)
def test_a_zip_of_more_than_a_million_members_is_refused(found, tmp_path, listed, count):
    listing = (b"PK\1\2" + bytes(24) + struct.pack("<H16x", 1) + b"a") * listed
    end64 = struct.pack("<4sQ12xQQQQ", b"PK\6\6", 44, count, count, len(listing), 0)
    locator = struct.pack("<4s4xQL", b"PK\6\7", len(listing), 1)
    end = struct.pack("<4s4xHHLL2x", b"PK\5\6", 0xFFFF, 0xFFFF, len(listing), 0)
    (tmp_path / "many.zip").write_bytes(listing + end64 + locator + end)
    only(found(tmp_path / "many.zip"), "error archive : .* more than 1,000,000 members")
