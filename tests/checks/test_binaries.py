import struct

import pytest

from tests.checks.making import make_tar, only, segment_offsets, with_bytes
from tests.wheels.making import (
    ANSWER,
    EXTENSION,
    PLATFORM,
    calling,
    compiled,
    needing,
    needing_version,
    stub,
    write_zip,
)

CP311 = f"cp311-cp311-{PLATFORM}"
NEW_STRING = "_ZN3c104warnERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
OLD_STRING = "_ZN3c104warnERKSs"
NO_STRING = "_ZN3c1012isSsl__cxx11Ev"


def test_any_allows_no_binary(found):
    files = {"demo/data.bin": compiled(ANSWER)}
    only(found(files, tag="py3-none-any"), "error platform-tag demo/data.bin: .* says any")


def test_the_processor_must_be_the_tags(found):
    for_arm = {"demo/liba.so": with_bytes(compiled(ANSWER), 18, struct.pack("<H", 183))}
    only(found(for_arm, tag="py3-none-manylinux_2_28_aarch64"))
    only(found(for_arm), "error platform-tag demo/liba.so: is for Linux on aarch64")


def test_the_platform_must_be_the_jobs(found):
    findings = found({}, tag="py3-none-linux_x86_64", platform=PLATFORM)
    only(findings, f"error platform-tag .* was to be {PLATFORM}", "warning platform-tag")


def test_versions_are_checked_in_bundled_libraries_and_in_programs(found):
    files = {
        "demo.libs/libz9-0a1b2c3d.so.1": needing_version("libstdc++.so.6", "GLIBCXX_3.4.29"),
        "demo/bin/tool": compiled(
            "int main(void) { return 0; }", "-pie", "-nostartfiles", "-Wl,-emain,-z,x86-64-v3"
        ),
        "demo/libm2.so": needing_version("libm.so.6", "GLIBC_2.34"),
    }
    only(
        found(files),
        r"error symbol-versions demo.libs/.* GLIBCXX_3.4.29 of libstdc\+\+.so.6 \(for answer\)",
        "error symbol-versions demo/bin/tool: .* x86-64-v3",
        "error symbol-versions demo/libm2.so: needs GLIBC_2.34",
    )
    del files["demo/bin/tool"]
    only(found(files, tag="py3-none-manylinux_2_35_x86_64"))


def test_a_program_without_a_suffix_is_held_to_the_glibc_of_the_tag(found):
    program = needing_version("libm.so.6", "GLIBC_2.34", "-pie", "-nostartfiles", "-Wl,-etwice")
    only(
        found({"demo/bin/tool": program}),
        r"error symbol-versions demo/bin/tool: needs GLIBC_2.34 of libm.so.6 \(for answer\)",
    )


@pytest.mark.parametrize(("version", "fails"), [("GLIBC_2.35", True), ("GLIBC_PRIVATE", False)])
def test_the_loaders_symbols_count_as_glibcs(found, version, fails):
    files = {"demo/liba.so": needing_version("ld-linux-x86-64.so.2", version)}
    only(found(files), *[f"error symbol-versions demo/liba.so: needs {version}"] * fails)


def test_a_tag_older_than_any_system_in_use_only_earns_a_warning(found):
    files = {"demo/liba.so": needing_version("libm.so.6", "GLIBC_2.17")}
    only(found(files, tag="py3-none-manylinux1_x86_64"), "warning symbol-versions")


def test_a_file_without_sections_is_read_as_the_loader_reads_it(found):
    bare = with_bytes(compiled(EXTENSION), 40, bytes(8))
    only(found({"demo/ext.so": bare}), "error python-tag .*PyModuleDef_Init")


def test_a_load_segment_out_of_step(found):
    library = compiled(ANSWER)
    place = segment_offsets(library, 1)[1] + 8
    files = {"demo/liba.so": with_bytes(library, place, b"\x10")}
    only(found(files), "error elf-structure demo/liba.so: .* out of step")


def test_a_version_table_that_names_another_file(found):
    library = needing_version("libm.so.6", "GLIBC_2.17")
    (dynamic,) = segment_offsets(library, 2)
    (first_needed,) = struct.unpack_from("<Q", library, dynamic + 8)
    name = struct.unpack_from("<Q", library, first_needed + 8)[0]
    files = {"demo/liba.so": with_bytes(library, first_needed + 8, struct.pack("<Q", name + 1))}
    only(found(files), "error elf-structure demo/liba.so: .* names libm.so.6")


def test_a_cut_off_library_is_an_error_and_a_cut_off_sample_is_not(found):
    cut = compiled(ANSWER)[:5000]
    only(
        found({"demo/liba.so.1": cut, "demo/sample.dat": cut}),
        "error elf-structure demo/liba.so.1: .* cut off",
        "warning elf-structure demo/sample.dat",
    )


def test_an_executable_stack_whether_asked_for_or_implied(found):
    library = compiled(ANSWER)
    files = {
        "demo.libs/liba.so": compiled(ANSWER, "-Wl,-z,execstack"),
        "demo/libb.so": with_bytes(library, segment_offsets(library, 0x6474E551)[0], bytes(4)),
    }
    only(
        found(files),
        "error executable-stack demo.libs/liba.so: .*-z,noexecstack",
        "error executable-stack demo/libb.so: has no stack header",
    )


def test_search_paths_of_the_build_machine(found):
    files = {"demo/liba.so": needing(rpath="/build/lib::$ORIGIN/lib:${ORIGIN}")}
    only(found(files), 'warning search-paths demo/liba.so: .*: "/build/lib", ""$')
    only(found(files, ignore=("search-paths",)))


def test_a_library_that_nothing_supplies(found):
    files = {"demo/ext.so": needing("libgone.so.1", source=EXTENSION)}
    only(found(files, tag=CP311), "error needed-libraries demo/ext.so: needs libgone.so.1")
    only(found(files, tag=CP311, requires=["other"]), "warning needed-libraries")
    only(found(files, tag=CP311, outside_libraries=("libgone.so*",)))
    only(found({**files, "demo/libgone.so.1": stub("libgone.so.1")}, tag=CP311))
    only(found({"demo/libplugin.so": needing("libgone.so.1")}), "warning needed-libraries")


def test_a_library_in_a_required_wheel(found):
    files = {"demo/ext.so": needing("libgone.so.1", source=EXTENSION, rpath="$ORIGIN/../other")}
    only(found(files, tag=CP311, requires=["other"]))


def test_a_library_that_is_needed_by_its_path(found):
    files = {"demo/liba.so": compiled(ANSWER, links=(("libb.so", stub("/build/libb.so")),))}
    only(found(files), "error needed-libraries .* /build/libb.so by its path")


def test_cuda_may_come_from_outside_unless_it_was_to_be_bundled(found):
    files = {"demo/liba.so": needing("libcudart.so.12", "libcuda.so.1")}
    only(found(files))
    only(found(files, cuda_runtime="bundle"), "warning needed-libraries .* needs libcudart.so.12,")


def test_a_bundled_driver_or_framework_also_under_another_name(found):
    files = {
        "demo.libs/libcuda-0a1b2c3d.so.550.54": compiled(ANSWER),
        "demo.libs/libtorch_cuda-0a1b2c3d.so": compiled(ANSWER),
        "demo/lib/stubs/libcuda.so": stub("libcuda.so.1"),
        "demo/renamed.so": stub("libtorch_cpu.so"),
        "torch/lib/libtorch_cpu.so": stub("libtorch_cpu.so"),
    }
    only(
        found(files, ignore=("duplicate-libraries",)),
        "error bundled-driver demo.libs/libcuda-",
        "error bundled-framework demo.libs/libtorch_cuda-",
        "error bundled-framework demo/renamed.so: is part of torch",
    )


@pytest.mark.parametrize(
    ("settings", "claim"),
    [
        ({"version": "1.0+cu130"}, None),
        ({"name": "demo_cu13", "cuda": "13.0"}, None),
        ({"version": "1.0+pt28cu128"}, 'the label is "pt28cu128"'),
        ({"version": "1.0+cpu"}, 'the label is "cpu"'),
        ({"name": "demo_cuda12x"}, "the wheel is named"),
        ({"cuda": "12.4"}, "its job has"),
    ],
)
def test_the_claimed_cuda_is_the_linked_one(found, settings, claim):
    findings = found({"demo/liba.so": needing("libcudart.so.13", "libcufft.so.12")}, **settings)
    only(findings, *[f"error cuda-label .* libcudart.so.13, of CUDA 13, but {claim}"] * bool(claim))


def torch_extension(symbol=NO_STRING):
    return {"demo/liba.so": needing("libc10.so", source=calling(symbol))}


@pytest.mark.parametrize("source", [{"torch": "2.10.0"}, {"version": "1.0+pt210"}])
@pytest.mark.parametrize(
    ("requires", "fits"),
    [
        (["torch==2.10.*"], True),
        (["torch==2.10.0+cu128"], True),
        (["torch>=2.10,<2.11"], True),
        (['torch==2.10.*; os_name == "posix"'], True),
        (["torch>=2.10"], False),
        (["torch==2.9.*"], False),
        (["torch"], False),
        ([], False),
        (['torch==2.10.*; extra == "gpu"'], False),
    ],
)
def test_the_torch_requirement_is_the_builds(found, source, requires, fits):
    findings = found(torch_extension(), requires=requires, **source)
    only(findings, *["error torch-requirement .* against torch 2.10"] * (not fits))


def test_a_label_may_hold_torchs_patch_number(found):
    only(found(torch_extension(), version="1.0+torch251", requires=["torch==2.5.1"]))


def test_an_unknown_torch_must_be_held_to_one_minor_version(found):
    only(found(torch_extension(), requires=["torch==2.8.0"]))
    for wide in (["torch>=2"], ["torch>=2.8,<3"], ["torch~=2.8"], ["torch<2.10"], []):
        only(found(torch_extension(), requires=wide), "error torch-requirement")
    only(found(torch_extension("aoti_torch_empty"), requires=["torch>=2.9"]))


def test_the_stable_abi_allows_later_torches_only_if_it_is_kept(found):
    settings = {"requires": ["torch>=2.9"], "torch": "2.9.0", "torch_stable_abi": True}
    only(found(torch_extension("aoti_torch_empty"), **settings))
    only(found(torch_extension(), **settings), "error torch-requirement .* stable ABI")


def test_a_job_must_declare_the_stable_abi_to_allow_later_torches(found):
    settings = {"requires": ["torch>=2.9"], "torch": "2.9.0", "torch_stable_abi": False}
    findings = found(torch_extension("aoti_torch_empty"), **settings)
    only(findings, 'error torch-requirement .* requires "torch>=2.9", but was built against')


@pytest.mark.parametrize("cxx11", [True, False])
@pytest.mark.parametrize(
    ("symbol", "its_abi"), [(NEW_STRING, True), (OLD_STRING, False), (NO_STRING, None)]
)
def test_the_string_abi_is_torchs(found, symbol, its_abi, cxx11):
    findings = found(torch_extension(symbol), requires=["torch==2.6.*"], torch_cxx11_abi=cxx11)
    only(findings, *[f"error torch-abi .*{symbol}"] * (its_abi not in (None, cxx11)))


def test_archives_of_libraries_are_checked_too(found, tmp_path):
    files = {
        "lib/liba.so": compiled(ANSWER, "-Wl,-z,execstack"),
        "lib/libc10.so": stub("libc10.so"),
    }
    for archive in (write_zip(tmp_path / "a.zip", files), make_tar(tmp_path / "a.tar.gz", files)):
        only(found(archive), "error executable-stack lib/liba.so")
