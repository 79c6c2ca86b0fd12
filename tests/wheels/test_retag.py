import io
import random
import subprocess
import sys
import tracemalloc
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.checks.run import check_file
from manyforge.cli.retag import command
from manyforge.errors import ForgeError, UsageError
from manyforge.model.expected import Expected
from manyforge.wheels import zip_writer
from manyforge.wheels.zip_writer import Stamp, ZipWriter
from tests.helpers import manyforge
from tests.wheels.making import (
    ANSWER,
    EXTENSION,
    PLATFORM,
    altered,
    compiled,
    make_wheel,
    members_of,
    needing_version,
    renamed,
)

SCRIPT = {"demo-1.0.data/scripts/hello": b"#!/bin/sh\necho hello\n" + b"#" * 999}
TIME = (2020, 1, 2, 3, 4, 6)


def retag(wheel, **flags):
    output = wheel.parent / "output"
    command([wheel], output=output, **flags)
    (result,) = output.iterdir()
    return result


def packed(wheel, member):
    with zipfile.ZipFile(wheel) as archive:
        entry = archive.getinfo(member)
    start = entry.header_offset + 30 + len(member.encode())
    return wheel.read_bytes()[start : start + entry.compress_size], entry.date_time


def test_name_folders_and_metadata_change_together(tmp_path):
    files = {**SCRIPT, "demo/libcore.so": compiled(ANSWER), "demo/ü, x.txt": b"abc" * 999}
    wheel = make_wheel(tmp_path, files, tag="cp38-cp38-linux_x86_64")
    platforms = f"{PLATFORM}.manylinux2014_x86_64"
    result = retag(
        wheel, python_tag="py3", abi_tag="none", platform_tag=platforms, local_version="CU128"
    )
    assert result.name == f"demo-1.0+cu128-py3-none-manylinux2014_x86_64.{PLATFORM}.whl"
    assert check_file(result, Expected()).findings == ()
    members = members_of(result)
    assert "demo-1.0+cu128.data/scripts/hello" in members
    assert list(members)[-1] == "demo-1.0+cu128.dist-info/RECORD"
    assert members["demo-1.0+cu128.dist-info/METADATA"].endswith(
        b"Version: 1.0+cu128\n\nVersion: a line of the description\n"
    )
    assert packed(result, "demo/ü, x.txt") == packed(wheel, "demo/ü, x.txt")


def test_a_wheel_that_was_only_renamed_is_mended(tmp_path):
    wheel = make_wheel(tmp_path, tag="cp38-cp38-any")
    result = retag(renamed(wheel, "demo-1.0+cu128-7-py3-none-any.whl"), local_version="cu128")
    assert result.name == "demo-1.0+cu128-7-py3-none-any.whl"
    assert check_file(result, Expected()).findings == ()


def test_an_empty_label_takes_the_label_off(tmp_path):
    wheel = make_wheel(tmp_path, version="1.0+cu128", tag="py3-none-any")
    assert retag(wheel, local_version="").name == "demo-1.0-py3-none-any.whl"


def test_a_wheel_can_be_retagged_onto_itself(tmp_path):
    wheel = make_wheel(tmp_path)
    before = members_of(wheel)
    command([wheel], python_tag="py3", output=tmp_path)
    assert members_of(wheel).keys() == before.keys()
    assert list(tmp_path.iterdir()) == [wheel]


@pytest.mark.parametrize(
    ("member", "flags", "reason"),
    [
        ("ext.cpython-312-x86_64-linux-gnu.so", {"python_tag": "py3", "abi_tag": "none"}, "cp312"),
        ("ext.cpython-312-x86_64-linux-gnu.so", {"abi_tag": "abi3"}, "cp312 only"),
        ("ext.so", {"python_tag": "py3", "abi_tag": "none"}, "PyModuleDef_Init"),
        ("ext.so", {"python_tag": "cp34", "abi_tag": "abi3"}, "that of 3.5"),
        ("ext.so", {"python_tag": "py3"}, "no Python installs py3-cp312"),
        ("ext.so", {"platform_tag": "any"}, "the tag says any"),
        ("ext.so", {"platform_tag": "manylinux_2_28_aarch64"}, "on x86_64"),
    ],
)
def test_an_untrue_tag_is_refused(tmp_path, member, flags, reason):
    wheel = make_wheel(tmp_path, {member: compiled(EXTENSION)}, tag="cp312-cp312-linux_x86_64")
    with pytest.raises(ForgeError, match=reason):
        retag(wheel, **flags)
    assert not (tmp_path / "output").exists()


def test_manylinux_is_not_granted_by_renaming(tmp_path):
    files = {"demo/liba.so": needing_version("libstdc++.so.6", "GLIBCXX_3.4.29")}
    with pytest.raises(ForgeError, match=r"GLIBCXX_3\.4\.29"):
        retag(make_wheel(tmp_path, files, tag="py3-none-linux_x86_64"), platform_tag=PLATFORM)


@pytest.mark.parametrize(
    "changes",
    [{"demo/new.py": b""}, {"demo/__init__.py": None}, {"demo/__init__.py": b"1"}, {"../x": b""}],
)
def test_an_altered_wheel_is_not_vouched_for(tmp_path, changes):
    with pytest.raises(UsageError, match=next(iter(changes))):
        retag(altered(make_wheel(tmp_path), changes), local_version="x")


@pytest.mark.parametrize("flags", [{}, {"python_tag": "py3-none"}, {"local_version": "../x"}])
def test_wrong_flags_are_refused(tmp_path, flags):
    with pytest.raises(UsageError):
        retag(make_wheel(tmp_path), **flags)


def test_two_wheels_never_get_one_name(tmp_path):
    wheels = [make_wheel(tmp_path, tag=f"{python}-none-any") for python in ("cp38", "cp39")]
    with pytest.raises(UsageError, match="would both become"):
        command(wheels, python_tag="py3", output=tmp_path / "output")


@given(st.lists(st.binary(max_size=300), max_size=4), st.integers(0, 400))
def test_zipfile_reads_back_what_was_written_on_either_side_of_the_zip64_limit(contents, limit):
    first, second = io.BytesIO(), io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zip_writer, "ZIP64_LIMIT", limit)
        patch.setattr(zip_writer, "CHUNK", 64)
        writer, copier = ZipWriter(first), ZipWriter(second)
        for number, content in enumerate(contents):
            writer.add(Stamp(str(number), TIME, 0), io.BytesIO(content * 2))
        writer.finish()
        for entry in zipfile.ZipFile(first).infolist():
            copier.copy(Stamp("é" + entry.filename, TIME, 0), first, entry)
        copier.finish()
    archive = zipfile.ZipFile(second)
    assert [archive.read(f"é{n}") for n in range(len(contents))] == [
        content * 2 for content in contents
    ]


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_zip64_wheel_installs_and_its_script_runs(tmp_path, monkeypatch, installer):
    monkeypatch.setattr(zip_writer, "ZIP64_LIMIT", 200)
    wheel = retag(make_wheel(tmp_path, SCRIPT, tag="py3-none-any"), local_version="cu128")
    assert b"PK\x06\x06" in wheel.read_bytes()
    install = {"pip": ["pip", "install"], "uv": ["uv", "pip", "install", "-p", sys.executable]}
    options = ["--no-index", "--no-cache-dir", "--target", tmp_path / "site", wheel]
    subprocess.run([sys.executable, "-m", *install[installer], *options], check=True)
    assert subprocess.check_output([tmp_path / "site/bin/hello"]) == b"hello\n"


@pytest.mark.slow
def test_a_large_member_is_streamed(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/weights": random.Random(0).randbytes(20_000_000)})
    tracemalloc.start()
    try:
        retag(wheel, python_tag="py3", local_version="x")
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_the_command_prints_the_new_path(tmp_path):
    wheel = make_wheel(tmp_path, tag="py3-none-any")
    done = manyforge("retag", wheel, "--local-version", "cpu", cwd=tmp_path)
    assert done.stdout == "wheelhouse/demo-1.0+cpu-py3-none-any.whl\n"
    assert "no file" in manyforge("retag", "none.whl", "--abi-tag", "none", expect=2).stderr
