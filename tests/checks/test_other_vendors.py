"""AMD's and Intel's device code, and how a wheel with many libraries is reported."""

import contextlib
import io

import pytest
import typer
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.offloading import amd_targets, intel_targets
from manyforge.checks.run import check_file
from manyforge.cli.check import command
from manyforge.model.expected import Expected
from tests.checks.making import only
from tests.checks.other_formats import bundle, compressed, intel_image
from tests.checks.test_damage import FATBIN, damaged, patches
from tests.wheels.making import compiled, make_wheel, needing

HIP, SYCL = ".hip_fatbin", "__CLANG_OFFLOAD_BUNDLE__sycl-spir64"
AMD = bundle(b"gfx90a:xnack-", b"gfx1100")
INTEL = zstandard.compress(intel_image((12, 60))) + bytes(7) + intel_image((12, 55), (99, 1))


def holding(section, data):
    return compiled(f'asm(".section \\"{section}\\",\\"a\\"; .byte {",".join(map(str, data))}");')


def reader(data):
    return BoundedReader.whole(io.BytesIO(data))


@pytest.mark.parametrize(
    "first", [AMD, compressed(AMD), compressed(AMD, 2), compressed(AMD, 1, method=0)]
)
def test_bundles_are_read_one_after_another_packed_or_not(first):
    section = reader(first + bytes(100) + compressed(bundle(b"gfx942")) + b"\0")
    assert amd_targets(section) == {"gfx90a", "gfx1100", "gfx942"}


def test_each_librarys_targets_are_listed_and_all_together(tmp_path, capsys):
    files = {
        "demo/libamd.so": holding(HIP, compressed(AMD)),
        "demo/libcuda9.so": holding(".nv_fatbin", FATBIN),
        "demo/libintel.so": holding(f"{SYCL}_gen", INTEL),
        "demo/libjit.so": holding(SYCL, zstandard.compress(b"\x03\x02\x23\x07 and so on")),
    }
    wheel = make_wheel(tmp_path, files)
    report = check_file(wheel, Expected())
    assert [member.gpu_archs for member in report.gpu_members] == [
        ("gfx90a", "gfx1100"),
        ("9.0",),
        ("acm-g10", "intel-99.1", "pvc"),
        ("spir64",),
    ]
    assert set(report.gpu_archs) == {
        arch for member in report.gpu_members for arch in member.gpu_archs
    }
    command([wheel], gpu_archs=["9.0,GFX90a:xnack+,intel_gpu_pvc"])
    assert "    demo/libamd.so: gfx90a, gfx1100\n" in capsys.readouterr().out
    with pytest.raises(typer.Exit):
        command([wheel], gpu_archs=["gfx942"])


def test_promised_gpus_are_held_against_their_vendors_code(found):
    amd = {"demo/liba.so": holding(HIP, AMD)}
    only(found(amd, gpu_archs=("gfx90a",), needs_device_code=True))
    only(found(amd, gpu_archs=("gfx1101",)), "error gpu-archs .*has code for gfx1100, gfx90a")
    only(found(amd, gpu_archs=("9.0", "pvc")), "error gpu-archs .*9.0", "error gpu-archs .*pvc")
    family = {"demo/libb.so": holding(HIP, bundle(b"gfx11-generic"))}
    only(found(amd | family, gpu_archs=("gfx1101",)), "warning gpu-archs demo/liba.so")
    portable = {"demo/libc.so": holding(SYCL, b"\x03\x02\x23\x07")}
    only(found(portable, gpu_archs=("pvc",)), "warning gpu-archs .*only from SPIR-V")


@pytest.mark.parametrize(
    ("section", "data"),
    [(HIP, AMD[:-9]), (HIP, compressed(AMD)[:-9]), (HIP, b"junk"), (SYCL, INTEL[:12])],
)
def test_damaged_code_is_named(found, section, data):
    only(found({"demo/liba.so": holding(section, data)}), "error fatbin-structure demo/liba.so")


@given(patches, st.sampled_from([2 * AMD, 2 * compressed(AMD), compressed(AMD, 1, 0), INTEL]))
def test_damaged_code_is_read_or_refused(patches, data):
    for read in (amd_targets, intel_targets):
        with contextlib.suppress(BadBinary):
            assert len(read(reader(damaged(data, patches)))) <= 4


def test_warnings_of_one_cause_are_one_line_of_text(tmp_path, capsys):
    files = {f"demo/lib{n}.so": needing(f"libhip.so.{n % 2}", rpath=f"/r{n}") for n in range(5)}
    wheel = make_wheel(tmp_path, files)
    command([wheel])
    paths = "demo/lib0.so, demo/lib1.so, demo/lib2.so and 2 more"
    title, searches, needs = capsys.readouterr().out.splitlines()
    assert title.endswith(": 2 warnings")
    assert searches.endswith('outside $ORIGIN: "/r0", "/r1", "/r2", "/r3", "/r4"')
    assert f"[needed-libraries] {paths}: needs libhip.so.0, libhip.so.1, which" in needs
    assert len(check_file(wheel, Expected()).findings) == 10


def test_without_a_promise_one_of_the_offered_gpus_must_be_served(found):
    files = {"demo/libamd.so": holding(HIP, AMD)}
    only(found(files, offered_archs=("gfx90a", "gfx942")))
    only(found(files, offered_archs=("gfx942",)), r'error gpu-archs .*= \["gfx1100", "gfx90a"\]')
