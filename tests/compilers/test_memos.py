"""The results of pure functions that one compile keeps for the next."""

import os

import pytest

from manyforge.compilers.cache import memos
from manyforge.compilers.config import Config


@pytest.fixture
def studied(tmp_path, monkeypatch):
    """Act as a new process, and return the texts that the function itself got."""

    def process(*texts, **settings):
        calls = []

        def words(text):
            calls.append(text)
            return set(text.split())

        monkeypatch.setattr(os, "environ", {})
        monkeypatch.setattr(memos, "_keepers", [])
        memos.use_memos(Config(cache=str(tmp_path), work="", python="", **settings))
        remembered = memos.remembered(words)
        assert list(map(remembered, texts)) == [set(text.split()) for text in texts]
        memos.keep_memos()
        return calls

    return process


def test_only_new_texts_are_studied(studied):
    assert studied(b"a b", b"", b"a b") == [b"a b", b""]
    assert studied(b"a b", b"a c") == [b"a c"]
    assert studied(b"", b"a c", b"a b") == []


@pytest.mark.parametrize("settings", [{"code": "other"}, {"namespace": "a rebuild"}])
def test_other_code_and_a_rebuild_take_nothing(studied, settings):
    studied(b"a")
    assert studied(b"a", **settings) == [b"a"]


def test_a_job_with_a_secret_keeps_nothing(studied, tmp_path):
    studied(b"#define KEY hunter2", secrets=["hunter2"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", [lambda old: old.replace(b"word", b"ward"), lambda _: b""])
def test_a_damaged_table_is_made_again(studied, tmp_path, damage):
    studied(b"word")
    [table] = tmp_path.glob("*/*")
    table.write_bytes(damage(table.read_bytes()))
    assert [studied(b"word"), studied(b"word")] == [[b"word"], []]


def test_a_full_table_drops_what_was_used_longest_ago(studied, monkeypatch):
    monkeypatch.setattr(memos, "_MOST_BYTES", 2500)
    first, second, third = (letter * 1000 for letter in (b"a", b"b", b"c"))
    for text in (first, second, third):
        studied(text)
    assert studied(first, second, third) == [first]


def test_a_cache_that_cannot_be_written_to_fails_nothing(studied, tmp_path):
    (tmp_path / memos.MEMOS_FOLDER).touch()
    assert [studied(b"a"), studied(b"a")] == [[b"a"], [b"a"]]
