"""What a wheel lacks, holds in place of the real thing, or holds twice."""

import pytest

from tests.checks.making import only
from tests.wheels.making import ANSWER, EXTENSION, PLATFORM, altered, compiled, make_wheel, stub

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 123\n".encode()
ENTRY_POINTS = "demo-1.0.dist-info/entry_points.txt"
PROGRAM = ("void _start(void) {}", "-pie", "-nostdlib")


def commands(*lines):
    return {ENTRY_POINTS: "\n".join(["[console_scripts]", *lines]).encode()}


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        ("demo/libvendor.so", POINTER, "is a Git LFS pointer"),
        ("demo/weights.bin", POINTER.replace(b"\n", b"\r\n"), "is a Git LFS pointer"),
        ("demo/table.npy", b"/annex/objects/SHA256E-s5--ab.npy\n", "is a git-annex pointer"),
        ("demo/gemm.cubin", b"", "is empty"),
        ("demo/libx.so.2", b"<!DOCTYPE html><title>404</title>", "is a web page"),
        ("demo/libx.so", b"libx.so.2", "holds only the name libx.so.2"),
        ("demo/libx.a", b"Not found\n", "is text"),
    ],
)
def test_a_stand_in_is_an_error_except_among_tests(found, path, content, said):
    only(found({path: content}), f"error stand-ins {path}: {said}")
    only(found({path.replace("/", "/tests/"): content}), "warning stand-ins")


def test_a_link_stub_and_an_object_are_no_libraries(found):
    link_stub = compiled('const char *say = "You are running using the stub version of cublas";')
    only(found({"demo/libblas.so": link_stub}), "error stand-ins .*toolkit's stub")
    only(found({"demo/libx.so": compiled(ANSWER, "-c")}), "error stand-ins .*object file")
    only(found({"demo/stubs/libblas.so": link_stub}))


def test_files_that_only_look_like_stand_ins_pass(found):
    files = {"demo/libx.so": b"INPUT (libx.so.2)\n", "demo/libx.so.2.sig": b"text", "demo/a": b""}
    only(found(files | {"demo/lfs.md": b"Such as\n" + POINTER}))


def test_a_wheel_without_files_must_at_least_require_something(found, tmp_path):
    for requires, expected in (((), ["error empty-wheel"]), (["other"], [])):
        wheel = altered(make_wheel(tmp_path, requires=requires), {"demo/__init__.py": None})
        only(found(wheel, ignore=("record",)), *expected)


@pytest.mark.parametrize(
    ("requires", "source", "patterns"),
    [
        ("numpy", "src/demo/__init__.py", ["error empty-wheel .* has the package src/demo;"]),
        ("numpy", "tests/__init__.py", []),
        ("demo-core", "src/demo/__init__.py", []),
    ],
)
def test_requirements_excuse_only_a_metapackage(found, tmp_path, requires, source, patterns):
    wheel = altered(make_wheel(tmp_path, requires=[requires]), {"demo/__init__.py": None})
    only(found(wheel, ignore=("record",), source_files=(source,)), *patterns)


def test_a_command_needs_its_module(found):
    only(found(commands("a = demo.cli:main", "b = json.tool:main") | {"demo/cli.py": b""}))
    only(found(commands("a = demo.cli:main")), "error entry-points .*command a needs demo.cli,")
    only(found(commands("a = demp:main")), "error entry-points .*needs demp,")
    only(found(commands("a = demo")), "error entry-points .*not module:function")
    only(found(commands("a = demo.cli:main"), requires=["demo-cli"]), "warning entry-points")
    only(found(commands("a = other:main"), requires=["other"]))
    plugin = {ENTRY_POINTS: b"[pytest11]\ndemo = demo.plugin\n"}
    only(found(plugin), "error entry-points .*pytest11 entry demo needs demo.plugin")


@pytest.mark.parametrize(
    "code",
    [
        "from demo.kernels import main",
        "import demo.kernels.gemm as gemm",
        "from . import kernels",
        "from demo import (\n    cli,\n    kernels as k,\n)",
        "def main():\n    from .kernels.gemm import run",
    ],
)
def test_an_import_of_a_part_that_the_wheel_lacks_is_named(found, tmp_path, code):
    files = {"demo/cli.py": code.encode()}
    only(found(files), "error own-imports demo/cli.py: imports demo.kernels, which")
    part = {"demo/kernels/gemm.py": b""}
    only(found(files | part))
    only(found(files, siblings=(make_wheel(tmp_path, part, name="part"),)))


@pytest.mark.parametrize(
    ("init", "code"),
    [
        ("", "try:\n    import demo.fast\nexcept ImportError:\n    pass"),
        ("", '"""Use it so:\n\nimport demo.fast\n"""'),
        ("", "import numpy.fast"),
        ("fast = 1", "from demo import fast"),
        ("from os import *", "from demo import getcwd"),
        ("__path__ += ['/plugins']", "import demo.fast"),
        ("", "import demo.cli.made_by_it"),
    ],
)
def test_imports_that_may_work_are_no_finding(found, init, code):
    only(found({"demo/__init__.py": init.encode(), "demo/cli.py": code.encode()}))


def test_an_extension_must_start_under_its_own_name(found):
    files = {"demo/_ext.cpython-311-x86_64-linux-gnu.so": compiled(EXTENSION)}
    only(found(files, tag=f"cp311-cp311-{PLATFORM}"), "error own-imports .*only PyInit_ext")
    files["demo/load.py"] = b"ExtensionFileLoader('ext', find('_ext'))"
    only(found(files, tag=f"cp311-cp311-{PLATFORM}"), "warning own-imports")


@pytest.mark.parametrize(
    ("init", "settings", "severity"),
    [
        ("", {}, "warning"),
        ("def run():\n    from .a import b", {}, "warning"),
        ("from .a import b", {}, "error"),
        ("", {"source_files": ("src/demo/gone.py",)}, "error"),
        ("from .a import b", {"requires": ["demo-gone; extra == 'more'"]}, "warning"),
        ("from .a import b", {"source_files": ("demo/gone/setup.py",)}, "warning"),
    ],
)
def test_a_missing_import_in_a_corner_fails_if_it_is_reached_or_was_left_out(
    found, init, settings, severity
):
    files = {"demo/__init__.py": init.encode(), "demo/a/__init__.py": b""}
    findings = found(files | {"demo/a/b.py": b"import demo.gone"}, **settings)
    only(findings, f"{severity} own-imports demo/a/b.py: imports demo.gone")


def test_parts_of_the_source_that_the_wheel_would_use_are_named(found):
    code = b'open(HERE + "/tile.cuh")\nJIT = Path(__file__).parent / "jit"\ndevice = "cuda"\n'
    packed = {"demo/cli.py": code, "demo/main.cu": b'#include "detail/math.cuh"\n'}
    unpacked = ["kernels/__init__.py", "kernels/gemm.py", "tile.cuh", "jit/a.cu", "math.cuh"]
    harmless = ["cuda/k.cu", "ext.cpp", "tests/__init__.py", "jax/__init__.py", "jax/setup.py"]
    source = [f"src/demo/{name}" for name in ("__init__.py", "cli.py", *unpacked, *harmless)]
    only(
        found(packed, source_files=(*source, "old/demo/__init__.py", "old/demo/x/__init__.py")),
        "warning left-out-files demo/jit/: is in the source and the wheel's code names it",
        "warning left-out-files demo/kernels/: is a package in the source",
        "warning left-out-files demo/math.cuh",
        "warning left-out-files demo/tile.cuh",
    )


def test_programs_must_be_able_to_start(found):
    script = "demo-1.0.data/scripts/run"
    only(found({script: compiled(*PROGRAM)}))
    only(found({"demo/tool": compiled(*PROGRAM)}), "warning programs .*not marked")
    foreign = compiled(*PROGRAM, "-Wl,--dynamic-linker=/opt/conda/lib/ld.so")
    only(found({script: foreign}), "error programs .*started by /opt/conda/lib/ld.so")
    only(found({script: b"#!/build/env/bin/python\n"}), "error programs .*by /build/env/bin")
    only(found({script: b"#!/bin/sh\r\necho\r\n"}), "error programs .*Windows line ends")
    for fine in (b"#!python\r\n", b"#!/usr/bin/env perl\n", b"#! /bin/bash -e\n"):
        only(found({script: fine}))


def test_copies_of_a_library_are_named_once(found):
    copies = dict.fromkeys(
        ("demo/libx.so", "demo/libx.so.1", "demo/libx.so.1.2"), stub("libx.so.1")
    )
    only(found(copies), "warning duplicate-libraries demo/libx.so: .* libx.so.1, libx.so.1.2,")


def test_a_folder_that_every_project_has_is_a_stray(found):
    only(found({"tests/test_a.py": b"", "demo/docs/a.md": b""}), "warning stray-files tests/:")


def test_wheels_that_are_installed_together_must_not_overwrite_each_other(found, tmp_path):
    library, other = "shared/libx.so", compiled("int other;")
    base = make_wheel(tmp_path, {library: stub("libx.so")}, name="base")
    only(found({library: other}, siblings=(base,)), f"error overlap {library}: .* in base-1.0")
    moved = {f"demo-1.0.data/platlib/{library}": other}
    only(found(moved, siblings=(base,)), f"error overlap {library}")
    only(found({"shared": b""}, siblings=(base,)), "error overlap shared:")
    only(found({library: stub("libx.so")}, siblings=(base,)), "warning overlap : shares shared/")
    only(found({"demo/libx.so": stub("libx.so")}, siblings=(base,)), "warning overlap .* a copy")
    only(found({"base/__init__.py": b""}, siblings=(base,)))
    second = make_wheel(tmp_path, {library: other}, name="second")
    only(found({}, siblings=(base, second)), "error overlap .*differs between base-1.0.* second")
    only(found({library: other}, released_with=(base,)), "warning overlap .*installed together")
    only(found(moved | {library: stub("libx.so")}), "error overlap .*another file of this wheel")


def test_two_wheels_must_not_have_one_command(found, tmp_path):
    theirs = {"base-1.0.dist-info/entry_points.txt": b"[console_scripts]\nrun = base:main"}
    base = make_wheel(tmp_path, theirs, name="base")
    only(found(commands("run = demo:main"), siblings=(base,)), "error overlap bin/run:")


def test_a_part_that_git_ignores_is_named_with_the_cure(found):
    ignored = ("demo/gemm.cubin", "demo/lib/__init__.py", "demo/old.cubin")
    only(
        found(
            {"demo/k.py": b"load('gemm.cubin')"},
            source_files=("demo/__init__.py",),
            ignored_files=ignored,
        ),
        "warning left-out-files demo/lib/: .*name it in `include`",
        "warning left-out-files demo/gemm.cubin: .*name it in `include`",
    )
