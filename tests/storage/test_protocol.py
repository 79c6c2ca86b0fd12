"""What a folder and a bucket must do alike."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from manyforge.errors import ForgeError, UsageError
from manyforge.files import sha256_of
from manyforge.storage.open import open_storage


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def storage(request, tmp_path):
    if request.param == "folder":
        return open_storage(str(tmp_path / "störe room"))
    bucket = request.getfixturevalue("bucket")
    return open_storage(bucket.url, endpoint_url=bucket.endpoint)


def test_what_is_written_is_read_and_listed(storage):
    assert storage.sizes() == {}
    storage.write("a b/c+d", b"old")
    storage.write("a b/c+d", b"newer")
    assert storage.exists("a b/c+d")
    assert storage.read("a b/c+d") == b"newer"
    assert storage.sizes() == {"a b/c+d": 5}


def test_a_missing_key_is_an_answer_and_leaves_the_target_alone(storage, tmp_path):
    target = tmp_path / "here" / "file"
    target.parent.mkdir()
    target.write_bytes(b"mine")
    assert not storage.exists("absent")
    assert storage.read("absent") is storage.sha256("absent") is None
    assert not storage.download("absent", target)
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"mine"]


def test_a_file_of_several_parts_goes_there_and_back_with_progress(storage, tmp_path):
    source = tmp_path / "source"
    source.write_bytes(os.urandom(9 << 20))
    sent, received = [], []
    storage.upload(source, "big", sent.append)
    assert storage.download("big", tmp_path / "new" / "copy", received.append)
    assert sha256_of(tmp_path / "new" / "copy") == sha256_of(source) == storage.sha256("big")
    assert sum(sent) == sum(received) == 9 << 20


@pytest.mark.parametrize("size", [10, 9 << 20])
def test_create_never_replaces(storage, tmp_path, size):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_bytes(b"1" * size)
    second.write_bytes(b"2" * size)
    assert storage.create(first, "name", sha256_of(first))
    assert not storage.create(second, "name", sha256_of(second))
    assert storage.read("name") == first.read_bytes()
    assert storage.sizes() == {"name": size}


def test_create_refuses_a_file_that_changed_since_it_was_verified(storage, tmp_path):
    source = tmp_path / "source"
    source.write_bytes(b"other")
    with pytest.raises(ForgeError, match="changed after it was verified"):
        storage.create(source, "name", "0" * 64)
    assert not storage.exists("name")


def test_swap_needs_the_current_version(storage):
    assert storage.swap("page", b"1", None)
    assert not storage.swap("page", b"2", None)
    first = storage.read_versioned("page")
    assert storage.swap("page", b"3", first.version)
    assert not storage.swap("page", b"4", first.version)
    assert not storage.swap("absent", b"5", first.version)
    assert storage.read("page") == b"3"


def test_threads_that_swap_lose_no_update(storage):
    storage.write("list", b"")

    def append(letter):
        while True:
            old = storage.read_versioned("list")
            if storage.swap("list", old.data + bytes([letter]), old.version):
                return

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append, b"abcdef"))
    assert sorted(storage.read("list")) == list(b"abcdef")


@pytest.mark.parametrize("key", ["../out", "a/../../out"])
def test_a_key_cannot_leave_the_storage(storage, key):
    with pytest.raises(UsageError, match="inside the storage"):
        storage.write(key, b"")
