import io
import os
import re
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import replace

import pytest

from manyforge.binaries.bounded_reader import BoundedReader
from manyforge.binaries.elf import read_elf
from manyforge.checks.run import check_file
from manyforge.errors import ForgeError
from manyforge.wheels.contents import read_contents
from manyforge.wheels.finish import finish_wheel
from tests.helpers import make_job, write_files
from tests.wheels.making import (
    ANSWER,
    EXTENSION,
    NEW_PYBIND11,
    NUMPY_1_API,
    NUMPY_2_API,
    OLD_PYBIND11,
    PLATFORM,
    USES_ANSWER,
    altered,
    calling,
    compiled,
    fast_math,
    make_wheel,
    members_of,
    naming,
    needing,
    needing_version,
    stub,
    using_numpy,
    write_zip,
)

pytestmark = pytest.mark.slow
BUILT = "cp311-cp311-linux_x86_64"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "env/lib/python3.11/site-packages"


@pytest.fixture
def finish(tmp_path, site):
    def finish(files=None, *, wheel=None, needed=(), built=BUILT, requires=(), **settings):
        job = make_job(**settings)
        wheel = wheel or make_wheel(tmp_path / "built", files, tag=built, requires=requires)
        output = tmp_path / "output"
        result = finish_wheel(
            wheel,
            output,
            job.build,
            needed_wheels=needed,
            site_packages=site,
            epoch=10**9,
            log=print,
        )
        assert not check_file(result, replace(job.checks, siblings=tuple(needed))).errors
        assert all(file.suffix == ".whl" for file in output.iterdir())
        return result

    return finish


def dynamic(wheel, member):
    """The needed libraries and the search path, as binutils reads them."""
    with zipfile.ZipFile(wheel) as archive:
        file = archive.extract(member, wheel.parent.parent / "read")
    text = subprocess.run(["readelf", "-d", file], capture_output=True, text=True).stdout
    needed = [name for name in re.findall(r"NEEDED.*\[(.*)\]", text) if name != "libc.so.6"]
    return needed, ":".join(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", text))


def result_of(library, site, *wheels):
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).twice())"
    command = [sys.executable, "-I", "-S", "-c", code, site / library]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE, env={}).stdout)


def bundled(wheel):
    members = (member for member in members_of(wheel) if member.startswith("demo.libs/"))
    return sorted(re.sub(r"-[0-9a-f]{8}", "", member.partition("/")[2]) for member in members)


def test_libraries_without_python_api_become_one_wheel_for_every_python(finish):
    wheel = finish({"demo/libcore.so": compiled(ANSWER)}, tag="py3-none", local_version="CU124")
    assert wheel.name == f"demo-1.0+cu124-py3-none-{PLATFORM}.whl"


@pytest.mark.parametrize(
    ("tag", "member"),
    [
        ("py3-none", "demo/ext.so"),
        ("abi3", "demo/ext.cpython-311-x86_64-linux-gnu.so"),
        (None, "demo/ext.cpython-310-x86_64-linux-gnu.so"),
    ],
)
def test_an_untrue_tag_is_refused(finish, tmp_path, tag, member):
    with pytest.raises(ForgeError, match=member):
        finish({member: compiled(EXTENSION)}, tag=tag)
    assert not list((tmp_path / "output").iterdir())


def test_abi3_starts_at_the_interpreter_that_built_it(finish):
    wheel = finish({"demo/ext.abi3.so": compiled(EXTENSION)}, tag="abi3")
    assert wheel.name == f"demo-1.0-cp311-abi3-{PLATFORM}.whl"


def test_a_pure_wheel_stays_pure(finish):
    wheel = finish(built="py3-none-any", cuda="cpu", toolkit=None, local_version="cpu")
    assert wheel.name == "demo-1.0+cpu-py3-none-any.whl"


def test_an_extension_packed_as_data_gets_the_tags_that_are_true(finish):
    wheel = finish({"demo/ext.so": compiled(EXTENSION)}, built="py3-none-any")
    assert wheel.name == f"demo-1.0-cp311-cp311-{PLATFORM}.whl"
    assert b"Root-Is-Purelib: false" in members_of(wheel)["demo-1.0.dist-info/WHEEL"]


def test_a_symbol_that_is_too_new_fails_with_file_symbol_and_version(finish):
    with pytest.raises(ForgeError, match=r"demo/liba.so needs GLIBCXX_3.4.29 .*\(for answer\)"):
        finish({"demo/liba.so": needing_version("libstdc++.so.6", "GLIBCXX_3.4.29")})


def test_a_library_to_bundle_is_held_to_the_policy_too(finish, tmp_path):
    write_files(tmp_path, {"lib/libnew.so": needing_version("libstdc++.so.6", "GLIBCXX_3.4.29")})
    with pytest.raises(ForgeError, match=r"libnew.so needs GLIBCXX_3.4.29"):
        finish({"demo/liba.so": needing("libnew.so", rpath=tmp_path / "lib")})


def test_only_origin_entries_stay_in_a_search_path(finish, site):
    rpath = f"/build/lib::$ORIGIN/../kept:relative:{site}/other/lib"
    files = {"demo/liba.so": needing(rpath=rpath), "demo/libb.so": needing(rpath="/build")}
    wheel = finish(files)
    assert dynamic(wheel, "demo/liba.so")[1] == "$ORIGIN/../kept:$ORIGIN/../other/lib"
    assert dynamic(wheel, "demo/libb.so")[1] == ""
    assert b"/build" not in members_of(wheel)["demo/liba.so"]


def test_a_library_that_needs_nothing_is_not_touched(finish):
    files = {"demo/liba.so": needing("libb.so", rpath="$ORIGIN"), "demo/libb.so": stub("libb.so")}
    assert files.items() <= members_of(finish(files)).items()


def test_a_library_of_the_build_is_bundled_with_its_own_needs(finish, tmp_path, site):
    folder = tmp_path / "lib"
    middle = "int answer(void); int middle(void) { return answer(); }"
    middle = needing("libdeep.so.2", "libtorch_cpu.so", source=middle, rpath="$ORIGIN")
    write_files(folder, {"libmiddle.so": middle, "libdeep.so.2": stub("libdeep.so.2")})
    write_files(site, {"torch/lib/libtorch_cpu.so": stub("libtorch_cpu.so")})
    top = "int middle(void); int twice(void) { return 2 * middle(); }"
    top = compiled(top, "-s", f"-Wl,-rpath,{folder}", links=(("libmiddle.so", middle),))
    wheel = finish({"demo/liba.so": top})
    folder.rename(tmp_path / "gone")
    assert bundled(wheel) == ["libdeep.so.2", "libmiddle.so"]
    assert dynamic(wheel, "demo/liba.so")[1] == "$ORIGIN/../demo.libs"
    assert result_of("demo/liba.so", site, wheel) == 84


def test_a_library_that_only_the_compiler_knows_is_bundled(finish, tmp_path, monkeypatch):
    write_files(tmp_path, {"compiler/libruntime.so.1": stub("libruntime.so.1")})
    files = {"demo/liba.so": needing("libruntime.so.1")}
    # gcc searches this prefix for libraries as it does its own folders.
    monkeypatch.setenv("GCC_EXEC_PREFIX", f"{tmp_path}/compiler/")
    assert bundled(finish(files)) == ["libruntime.so.1"]


def test_the_wheels_own_library_is_used_and_not_bundled_again(finish, tmp_path, site):
    write_files(tmp_path, {"lib/libb.so.1": stub("libb.so.1")})
    files = {"demo/liba.so": needing("libb.so.1", rpath=tmp_path / "lib")}
    wheel = finish({**files, "demo/lib/libb.so": stub("libb.so.1")})
    assert dynamic(wheel, "demo/liba.so") == (["libb.so"], "$ORIGIN/lib")
    assert (bundled(wheel), result_of("demo/liba.so", site, wheel)) == ([], 84)


def test_a_missing_library_is_named_unless_it_is_excluded(finish):
    files = {"demo/liba.so": needing("libnowhere.so.3")}
    with pytest.raises(ForgeError, match=r"demo/liba.so needs libnowhere.so.3"):
        finish(files)
    assert bundled(finish(files, repair_exclude=("libnowhere.so*",))) == []


@pytest.mark.parametrize("pattern", ["*", "libmpi.so*"])
def test_a_library_that_is_excluded_by_its_path_passes_the_checks(finish, tmp_path, pattern):
    write_files(tmp_path, {"mpi/libmpi.so.40": stub("libmpi.so.40")})
    files = {"demo/ext.so": needing("libmpi.so.40", source=EXTENSION, rpath=tmp_path / "mpi")}
    assert bundled(finish(files, repair_exclude=(f"{tmp_path}/mpi/{pattern}",))) == []


def test_a_file_that_patchelf_damages_without_failing_is_caught(finish, tmp_path, monkeypatch):
    tools = write_files(tmp_path / "bin", {"patchelf": '#!/bin/sh\ntruncate -s 5000 "$2"\n'})
    (tools / "patchelf").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tools / "python"))
    with pytest.raises(ForgeError, match=r"demo/liba\.so could not be loaded after the repair"):
        finish({"demo/liba.so": needing(rpath="/build")})


@pytest.mark.parametrize("major", [12, 13, 14])
def test_the_driver_frameworks_and_cuda_are_not_bundled(finish, tmp_path, site, major):
    sonames = ["libcuda.so.1", "libtorch_cpu.so", f"libcudart.so.{major}", "libplain.so"]
    write_files(tmp_path / "lib", {soname: stub(soname) for soname in sonames})
    write_files(site, {"paddle/libs/libcommon.so": stub("libcommon.so")})
    rpath = f"{tmp_path}/lib:{site}/paddle/libs"
    wheel = finish(
        {"demo/liba.so": needing(*sonames, "libcommon.so", rpath=rpath)}, cuda=f"{major}.0"
    )
    assert bundled(wheel) == ["libplain.so"]
    assert dynamic(wheel, "demo/liba.so")[1] == "$ORIGIN/../paddle/libs:$ORIGIN/../demo.libs"


def test_a_framework_that_is_installed_by_symlinks_is_not_bundled(finish, tmp_path, site):
    write_files(tmp_path, {"cache/libgomp.so.1": stub("libgomp.so.1")})
    (site / "torch/lib").mkdir(parents=True)
    (site / "torch/lib/libgomp.so.1").symlink_to(tmp_path / "cache/libgomp.so.1")
    wheel = finish({"demo/liba.so": needing("libgomp.so.1")}, torch="2.8.0")
    assert dynamic(wheel, "demo/liba.so") == (["libgomp.so.1"], "$ORIGIN/../torch/lib")


@pytest.mark.parametrize(
    ("member", "soname", "entry"),
    [
        ("core/lib/libcore.so", "libcore.so", "$ORIGIN/../core/lib"),
        ("libcore.so", "libcore.so", "$ORIGIN/.."),
        ("core/libcore.so", "libcore.so.1", "$ORIGIN/../core"),
        ("core/libcore.so", None, "$ORIGIN/../core"),
    ],
)
def test_a_needed_stages_library_is_found_where_its_wheel_puts_it(
    finish, tmp_path, site, member, soname, entry
):
    library = stub(soname) if soname else compiled(ANSWER)
    core = make_wheel(tmp_path, {member: library}, name="core")
    write_files(tmp_path / "linked", {"libcore.so": library})
    binding = compiled(USES_ANSWER, "-xnone", str(tmp_path / "linked/libcore.so"))
    wheel = finish({"demo/liba.so": binding}, needed=[core], requires=["core==1.0"])
    assert dynamic(wheel, "demo/liba.so") == (["libcore.so"], entry)
    assert result_of("demo/liba.so", site, core, wheel) == 84


def test_libpython_is_unlinked(finish):
    wheel = finish({"demo/ext.so": needing("libpython3.11.so.1.0", source=EXTENSION)})
    assert dynamic(wheel, "demo/ext.so")[0] == []


@pytest.mark.parametrize(
    ("cuda", "requires", "folders"),
    [
        (
            "12.4",
            ("nvidia-cuda-runtime-cu12>=12.4,<13", "nvidia-cudnn-cu12>=9,<10"),
            "$ORIGIN/../nvidia/cuda_runtime/lib:$ORIGIN/../nvidia/cudnn/lib",
        ),
        (
            "13.0",
            ("nvidia-cuda-runtime>=13.0,<14", "nvidia-cudnn-cu13>=9,<10"),
            "$ORIGIN/../nvidia/cu13/lib:$ORIGIN/../nvidia/cudnn/lib",
        ),
    ],
)
def test_the_pip_runtime_adds_requirements_and_search_paths(finish, cuda, requires, folders):
    library = needing(f"libcudart.so.{cuda[:2]}", "libcudnn.so.9", "libcuda.so.1")
    wheel = finish({"demo/liba.so": library}, cuda=cuda, cuda_runtime="pip")
    assert read_contents(wheel).requires_dist == requires
    assert dynamic(wheel, "demo/liba.so")[1] == folders


def test_the_torch_runtime_uses_torchs_libraries(finish):
    files = {"demo/liba.so": needing("libc10.so", "libcudart.so.12")}
    wheel = finish(files, torch="2.5.1", cuda_runtime="torch", requires=["torch", "numpy"])
    assert read_contents(wheel).requires_dist == ("numpy", "torch==2.5.*")
    folders = "$ORIGIN/../torch/lib:$ORIGIN/../nvidia/cuda_runtime/lib"
    assert dynamic(wheel, "demo/liba.so")[1] == folders


def test_the_bundle_runtime_takes_what_a_library_opens_by_name(finish, tmp_path, site):
    sonames = ["libnvrtc.so.12", "libnvrtc-builtins.so.12.4", "libcudnn.so.9", "libcuda.so.1"]
    files = {soname: stub(soname) for soname in [*sonames, "libcublas.so.12"]}
    write_files(tmp_path / "cuda/lib64", {**files, "libcudnn_ops.so.9": needing("libcublas.so.12")})
    wheel = finish(
        {"demo/liba.so": needing("libnvrtc.so.12", "libcudnn.so.9", "libcuda.so.1")},
        cuda_runtime="bundle",
        env={"CUDA_HOME": str(tmp_path / "cuda")},
    )
    assert bundled(wheel) == sorted([*sonames[:3], "libcublas.so.12", "libcudnn_ops.so.9"])
    assert result_of("demo.libs/libcudnn_ops.so.9", site, wheel) == 84
    (nvrtc,) = (
        member for member in members_of(wheel) if re.search(r"nvrtc-\w{8}\.so\.12$", member)
    )
    assert dynamic(wheel, nvrtc)[1] == "$ORIGIN"


def test_binaries_in_the_data_folder_work_where_they_are_installed(finish, tmp_path):
    write_files(tmp_path, {"lib/libb.so": stub("libb.so")})
    start = "int answer(void); void _exit(int); void _start(void) { _exit(answer()); }"
    library = needing("libb.so", rpath=tmp_path / "lib")
    files = {
        "demo-1.0.data/purelib/demo/liba.so": library,
        "demo-1.0.data/data/lib/libc2.so": library,
        "demo-1.0.data/scripts/tool": needing(
            "libb.so", source=start, rpath=tmp_path / "lib", flags=("-pie", "-nostartfiles")
        ),
    }
    python = "{}.{}".format(*sys.version_info)
    wheel = finish(files, python=python, tag="py3-none", local_version="x")
    (tmp_path / "lib/libb.so").unlink()
    env = tmp_path / "user"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", env], check=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-cache", "--offline", wheel]
    subprocess.run([*install, "--python", env / "bin/python"], check=True)
    assert result_of(f"lib/python{python}/site-packages/demo/liba.so", env) == 84
    assert result_of("lib/libc2.so", env) == 84
    assert subprocess.run([env / "bin/tool"]).returncode == 42


def test_a_script_of_a_wheel_for_every_python_finds_cuda_whichever_pythons_were_listed(finish):
    program = needing(
        "libcudart.so.12",
        source="void _start(void) {}",
        flags=("-pie", "-nostartfiles", "-Wl,--no-as-needed"),
    )
    files, keys = (
        {"demo-1.0.data/scripts/tool": program},
        {"tag": "py3-none", "cuda_runtime": "pip"},
    )
    narrow = finish(files, python="3.10", pythons=("3.10",), **keys).read_bytes()
    wide = finish(files, python="3.10", pythons=("3.10", "3.12"), **keys)
    assert wide.read_bytes() == narrow
    with zipfile.ZipFile(wide) as archive:
        tool = read_elf(BoundedReader.whole(io.BytesIO(archive.read("demo-1.0.data/scripts/tool"))))
    for python in ("3.10", "3.12", "3.14t"):
        assert f"$ORIGIN/../lib/python{python}/site-packages/nvidia/cuda_runtime/lib" in tool.rpath


def test_order_times_and_umask_change_no_byte(finish, tmp_path):
    write_files(tmp_path, {"lib/libb.so": stub("libb.so")})
    files = {"demo/liba.so": needing("libb.so", rpath=tmp_path / "lib"), "demo/z.py": b"z = 1"}
    first = make_wheel(tmp_path / "first", files, tag=BUILT)
    second = write_zip(tmp_path / first.name, {})
    with zipfile.ZipFile(second, "w") as archive:
        archive.mkdir("demo")
        for member, content in reversed(members_of(first).items()):
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, 1)
    expected = finish(wheel=first).read_bytes()
    umask = os.umask(0o077)
    try:
        wheel = finish(wheel=second)
    finally:
        os.umask(umask)
    assert wheel.read_bytes() == expected
    with zipfile.ZipFile(wheel) as archive:
        assert {entry.date_time for entry in archive.infolist()} == {(2001, 9, 9, 1, 46, 40)}


def test_a_large_library_is_repaired_checked_and_read_in_little_memory(
    finish, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)  # each compressing thread holds a few blocks
    files = {"demo/liba.so": needing(rpath="/build") + bytes(100_000_000)}
    wheel = make_wheel(tmp_path / "built", files, tag=BUILT)
    tracemalloc.start()
    try:
        assert read_contents(finish(wheel=wheel)).installed_size > 100_000_000
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


def test_a_record_that_the_build_left_stale_is_written_afresh(finish, tmp_path):
    wheel = altered(make_wheel(tmp_path, tag=BUILT), {"demo/__init__.py": b"1", "demo/b.py": b""})
    assert b"demo/b.py,sha256=" in members_of(finish(wheel=wheel))["demo-1.0.dist-info/RECORD"]


def requirements_of(wheel):
    metadata = next(data for name, data in members_of(wheel).items() if name.endswith("/METADATA"))
    return [
        set(re.split(r"\b(?=[<>=])|,", line))
        for line in re.findall("Requires-Dist: (.*)", metadata.decode())
    ]


@pytest.mark.parametrize("how", [{}, {"torch": "2.8", "torch_is_guessed": True}])
@pytest.mark.parametrize(
    ("symbol", "own", "required"),
    [
        ("_ZN3c105Error4whatEv", ["torch>=2.0"], [{"torch", ">=2.0", "==2.8.*"}]),
        ("_ZN3c105Error4whatEv", [], [{"torch", "==2.8.*"}]),
        ("aoti_torch_empty", ["torch>=2.7"], [{"torch", ">=2.7"}]),
        ("aoti_torch_empty", [], [{"torch", ">=2.8"}]),
        (None, [], []),
    ],
)
def test_the_symbols_decide_about_a_torch_that_nobody_named(
    finish, site, how, symbol, own, required
):
    write_files(site, {"torch-2.8.0+cu124.dist-info/METADATA": "Name: torch\nVersion: 2.8.0+cu124"})
    library = needing("libc10.so", source=calling(symbol)) if symbol else compiled(ANSWER)
    assert requirements_of(finish({"demo/liba.so": library}, requires=own, **how)) == required


def test_dependencies_add_and_replace_but_leave_extras(finish):
    own = ["NumPy<2", "numpy<1.20; python_version < '3.9'", "rich", "numpy; extra == 'all'"]
    wheel = finish({"demo/a.py": b""}, requires=own, dependencies=("numpy>=1", "numpy>=2", "cupy"))
    metadata = members_of(wheel)["demo-1.0.dist-info/METADATA"].decode()
    assert re.findall("Requires-Dist: (.*)", metadata) == [*own[2:], "numpy>=2", "cupy"]


def in_a_process(wheel, folder, code):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    argv = [sys.executable, "-c", f"import ctypes, sys; {code}"]
    return subprocess.check_output(argv, cwd=folder, text=True).strip()


def test_fast_math_no_longer_changes_the_process_unless_that_is_wanted(finish, tmp_path):
    files = {"demo/libx.so": fast_math("-Wl,-rpath,/build")}
    code = "print(ctypes.CDLL('demo/libx.so').answer(), sys.float_info.min / 2 > 0)"
    assert in_a_process(finish(files), tmp_path / "mended", code) == "42 True"
    kept = finish(files, leave_unmended=("arithmetic-mode",))
    assert in_a_process(kept, tmp_path / "kept", code) == "42 False"


@pytest.mark.parametrize(
    ("more", "settings", "kept"),
    [
        ({}, {}, [".1"]),
        ({"demo/x.h": b""}, {}, ["", ".1"]),
        ({"demo/load.py": b"import ctypes"}, {}, ["", ".1"]),
        ({}, {"is_needed": True}, ["", ".1"]),
        ({"demo/x.cmake": b"lib/libx.so.1.2"}, {}, ["", ".1", ".1.2"]),
    ],
)
def test_of_a_librarys_copies_those_stay_that_can_be_asked_for(
    finish, tmp_path, more, settings, kept
):
    copies = {f"demo/lib/libx.so{end}": stub("libx.so.1") for end in ("", ".1", ".1.2")}
    wheel = finish({**copies, **more, "demo/libuser.so": needing("libx.so.1")}, **settings)
    assert [name.partition(".so")[2] for name in members_of(wheel) if name in copies] == kept
    assert (
        in_a_process(wheel, tmp_path / "x", "print(ctypes.CDLL('demo/libuser.so').twice())") == "84"
    )


def test_programs_and_scripts_can_start_elsewhere(finish):
    flags = ("-pie", "-nostdlib", "-Wl,--dynamic-linker=/opt/conda/lib/ld.so")
    wheel = finish(
        {
            "demo/tool": compiled("void _start(void) {}", *flags),
            "demo-1.0.data/scripts/a": b"#!/work/env/bin/python3.11\nprint()\n",
            "demo-1.0.data/scripts/b": b"#!/opt/tools/bin/bash -e\r\necho\r\n",
        }
    )
    members = members_of(wheel)
    assert members["demo-1.0.data/scripts/a"] == b"#!python\nprint()\n"
    assert members["demo-1.0.data/scripts/b"] == b"#!/bin/bash -e\necho\n"
    assert b"/lib64/ld-linux-x86-64.so.2" in members["demo/tool"]
    with zipfile.ZipFile(wheel) as archive:
        assert archive.getinfo("demo/tool").external_attr >> 16 == 0o100755


def test_a_library_path_that_extends_itself_is_searched(finish, tmp_path, monkeypatch):
    write_files(tmp_path / "sdk/lib", {"libsdk.so.1": stub("libsdk.so.1")})
    monkeypatch.setenv("SDK", str(tmp_path / "sdk"))
    env = {"LD_LIBRARY_PATH": "$SDK/lib:$LD_LIBRARY_PATH"}
    wheel = finish({"demo/libx.so": needing("libsdk.so.1")}, env=env)
    assert any(name.startswith("demo.libs/libsdk-") for name in members_of(wheel))


@pytest.mark.parametrize(
    ("texts", "requires", "added"),
    [
        (NUMPY_1_API, ["numpy>=1.20"], ["numpy>=1.24,<2"]),
        (NUMPY_1_API, ["numpy>=1.24,<2"], []),
        (OLD_PYBIND11, [], ["numpy<2"]),
        ((*NUMPY_2_API, *OLD_PYBIND11), ["numpy"], ["numpy>=1.23,<2"]),
        (NUMPY_2_API, ["numpy"], ["numpy>=1.23"]),
        (NUMPY_2_API, [], []),
        (NEW_PYBIND11, ["numpy"], []),
    ],
)
def test_numpy_is_bounded_by_what_was_compiled(finish, site, texts, requires, added):
    write_files(site, {"numpy-1.24.4.dist-info/METADATA": "Name: numpy\nVersion: 1.24.4\n"})
    wheel = finish({"demo/liba.so": using_numpy(*texts)}, requires=requires)
    assert read_contents(wheel).requires_dist == (*requires, *added)


@pytest.mark.parametrize(
    ("text", "requires", "dependencies", "required"),
    [
        ("XLA_FFI_CallFrame", ["jax>=0.5"], (), ("jax>=0.5", "jax>=0.12.2", "jaxlib>=0.12.2")),
        ("something else", ["jax>=0.5"], (), ("jax>=0.5",)),
        ("XLA_FFI_CallFrame", ["rich"], (), ("rich",)),
        ("XLA_FFI_CallFrame", ["jax"], ("jaxlib>=0.6",), ("jax", "jaxlib>=0.6")),
    ],
)
def test_custom_calls_require_the_jaxlib_of_their_headers(
    finish, site, text, requires, dependencies, required
):
    write_files(site, {"jaxlib-0.12.2.dist-info/METADATA": "Name: jaxlib\nVersion: 0.12.2\n"})
    files = {"demo/liba.so": compiled(naming(text, calls="getpid"))}
    wheel = finish(files, requires=requires, dependencies=dependencies)
    assert read_contents(wheel).requires_dist == required


def test_a_binary_for_numpy_1_fails_where_only_numpy_2_can_be_had(finish):
    files = {"demo/liba.so": using_numpy(*OLD_PYBIND11)}
    for settings in ({"requires": ["numpy>=2"]}, {"python": "3.13"}):
        with pytest.raises(ForgeError, match=r"liba\.so was compiled with a pybind11 older"):
            finish(files, **settings)
    ignoring = dict.fromkeys(("leave_unmended", "ignore_checks"), ("numpy-requirement",))
    wheel = finish(files, requires=["numpy>=2"], **ignoring)
    assert read_contents(wheel).requires_dist == ("numpy>=2",)


def test_hosts_of_plugins_are_left_to_the_machine(finish, tmp_path):
    hosts = ["libibverbs.so.1", "libfabric.so.1", "libucp.so.0", "libmpi.so.40", "libOpenCL.so.1"]
    libraries = {name: stub(name) for name in hosts}
    write_files(tmp_path / "lib", libraries | {"libnet.so": needing("libmlx5.so.1")})
    files = {"demo/liba.so": needing(*hosts, "libnet.so", rpath=tmp_path / "lib")}
    assert bundled(finish(files)) == ["libnet.so"]
    ignoring = dict.fromkeys(("leave_unmended", "ignore_checks"), ("plugin-hosts",))
    copied = finish({"demo/liba.so": needing(hosts[0], rpath=tmp_path / "lib")}, **ignoring)
    assert bundled(copied) == hosts[:1]
    assert [error.check for error in check_file(copied, make_job().checks).errors] == [
        "plugin-hosts"
    ]


@pytest.mark.parametrize(
    ("requires", "of_core", "added"),
    [([], [], ["core==1.0"]), (["core"], [], []), ([], ["demo; extra == 'demo'"], [])],
)
def test_a_linked_stage_is_required_unless_users_get_it_anyway(
    finish, tmp_path, requires, of_core, added
):
    files = {"core/libcore.so": stub("libcore.so")}
    core = make_wheel(tmp_path, files, name="core", version="1.0+cu124", requires=of_core)
    wheel = finish({"demo/liba.so": needing("libcore.so")}, needed=[core], requires=requires)
    assert read_contents(wheel).requires_dist == (*requires, *added)


@pytest.mark.parametrize(
    ("torch", "added"),
    [
        ("torch", ["nvidia-cublas-cu12>=12.4,<13"]),
        ("torch<3", ["nvidia-cublas-cu12>=12.4,<13"]),  # installers take one for CUDA 13
        ("torch==2.0.1", ["nvidia-cublas-cu12>=12.4,<13"]),  # for CUDA 11
        ("torch==2.3.1", []),
        ("torch<2.11", []),
    ],
)
def test_by_default_only_a_pinned_torch_is_relied_on_for_cuda(finish, torch, added):
    files = {"demo/liba.so": needing("libcublas.so.12")}
    wheel = finish(files, requires=[torch], cuda_runtime="pip", runtime_is_default=True)
    assert read_contents(wheel).requires_dist == (torch, *added)


def test_pip_supplies_what_is_opened_by_name_and_nothing_older_than_the_toolkit(finish, tmp_path):
    names = ("libnvrtc.so.12", "libcupti.so.12", "libcusparse.so.12.3.1.170")
    folder = write_files(tmp_path / "cuda/lib64", {name: stub(name) for name in names})
    (folder / "libcusparse.so.12").symlink_to(names[-1])
    wheel = finish(
        {
            "demo/liba.so": needing(
                "libcusparse.so.12", source=naming(*names[:2]), flags=["-nostdlib"]
            )
        },
        cuda_runtime="pip",
        cuda_libs=("nvrtc",),
        env={"CUDA_HOME": str(folder.parent)},
    )
    requires = ("nvidia-cuda-nvrtc-cu12>=12.4,<13", "nvidia-cusparse-cu12>=12.3,<13")
    assert read_contents(wheel).requires_dist == requires
    assert "$ORIGIN/../nvidia/cuda_nvrtc/lib" in dynamic(wheel, "demo/liba.so")[1]
