import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.libraries import CUDA_LIBS
from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.images import layer_plan
from manyforge.images.base import Base
from manyforge.images.description import read_description
from manyforge.images.layer_plan import plan_layers
from manyforge.model.image import ImageSpec
from manyforge.model.versions import with_usual_pythons
from tests.helpers import USUAL_IMAGE

RUNTIME = ImageSpec(kind="runtime")
VENDOR_BASE = """libc glibc 2.28
gcc 11.2.1
python /opt/python/cp310-cp310/bin/python
toolkit 11.8 /usr/local/cuda-11.8
header 11.8 cublas_v2.h
header 11.8 cudnn.h
cudnn 8"""


def names(spec):
    return [step.name for step in plan_layers(spec).steps]


def titles(spec, inspection=None):
    base = inspection and Base(id="sha256:0", pinned="base@sha256:0", env={}, inspection=inspection)
    return [step.layer.title for step in plan_layers(spec, base).steps]


def on_base(**changes):
    return ImageSpec(**{"kind": "build", "base": "base", "pythons": ("3.10",), **changes})


@pytest.mark.parametrize(
    "change",
    [
        {"cuda_libs": ("cublas",)},
        {"packages": ("glog=0.4",)},
        {"pythons": with_usual_pythons(("3.14t",))},
    ],
)
def test_an_addition_keeps_every_layer_of_the_usual_image(change):
    usual, larger = names(USUAL_IMAGE), names(replace(USUAL_IMAGE, **change))
    assert larger[: len(usual) - 1] == usual[:-1]
    assert larger[-1] != usual[-1]


def test_runtime_and_build_images_share_their_pythons():
    assert names(RUNTIME)[:-1] == names(USUAL_IMAGE)[:2]


def test_images_for_two_cudnns_share_all_below_them():
    eight, nine = (names(replace(USUAL_IMAGE, cuda_libs=(name,))) for name in ("cudnn=8", "cudnn"))
    assert eight[:6] == nine[:6]
    assert titles(replace(USUAL_IMAGE, cuda_libs=("cudnn=8",)))[5:7] == ["cublas", "cudnn=8"]
    assert eight[6] != nine[6]


def test_a_changed_recipe_renames_only_its_layer_and_those_above(monkeypatch):
    before, original = names(USUAL_IMAGE), layer_plan.recipe_text
    monkeypatch.setattr(
        layer_plan, "recipe_text", lambda n: original(n) + b"#" * (n == "toolkit.sh")
    )
    same = [old == new for old, new in zip(before, names(USUAL_IMAGE), strict=True)]
    assert same == [True, True, True, True, False, False]


@given(st.lists(st.sampled_from([*CUDA_LIBS, "cublas-headers", "nccl-headers"]), max_size=5))
def test_order_and_repeats_of_libraries_make_no_new_image(libraries):
    spec = replace(USUAL_IMAGE, cuda_libs=tuple(libraries))
    assert names(spec) == names(replace(spec, cuda_libs=tuple(libraries[::-1] * 2)))


def test_each_library_that_the_settings_take_has_its_packages():
    assert all(library.conda or library.conda_dev for library in CUDA_LIBS.values())


def test_a_whole_library_makes_its_headers_needless():
    both = replace(USUAL_IMAGE, cuda_libs=("cublas-headers", "cublas"))
    assert names(both) == names(replace(USUAL_IMAGE, cuda_libs=("cublas",)))


def test_code_is_built_with_the_toolkits_own_nvjitlink():
    step = plan_layers(replace(USUAL_IMAGE, cuda_libs=("nvjitlink",))).steps[-2]
    assert step.layer.requests[0].specs[0] == "libnvjitlink-dev=12.4"


def test_a_runtime_image_has_what_is_linked_and_what_that_needs():
    spec = replace(RUNTIME, libraries=("libcusparse.so.12", "libunknown.so.1", "libgomp.so.1"))
    assert titles(spec)[2:-1] == ["cusparse", "nvjitlink"]


def test_a_runtime_image_holds_both_cudnns_of_a_stage_and_the_one_it_needs():
    spec = replace(RUNTIME, cuda_libs=("cudnn", "cudnn=8.9"), libraries=("libcudnn.so.8",))
    assert [title for title in titles(spec) if "cudnn" in title] == ["cudnn=9", "cudnn=8.9"]


def test_naming_a_library_or_linking_it_gives_the_same_runtime_image():
    named = replace(RUNTIME, toolkit=Cuda("12.4"), cuda_libs=("cudnn",))
    assert names(named) == names(replace(named, libraries=("libcudnn.so.9", "libcublas.so.12")))


def test_sonames_tell_the_cuda_version_of_a_wheel_from_elsewhere():
    step = plan_layers(replace(RUNTIME, libraries=("libcudart.so.13",))).steps[2]
    assert "cuda-version=13" in step.layer.requests[0].specs


@pytest.mark.parametrize(
    ("spec", "quoted"),
    [
        (replace(USUAL_IMAGE, cuda_libs=("cublass",)), "'cublass'"),
        (replace(USUAL_IMAGE, cuda_libs=("cudnn=8", "cudnn=9")), "'cudnn=8' and 'cudnn=9'"),
        (replace(USUAL_IMAGE, toolkit=Cuda("11.8")), "no compiler for CUDA 11.8"),
    ],
)
def test_what_cannot_be_had_is_refused(spec, quoted):
    with pytest.raises(UsageError, match=quoted):
        plan_layers(spec)


def test_a_base_keeps_the_parts_that_fit():
    made = titles(on_base(toolkit=Cuda("11.8"), cuda_libs=("cublas", "cudnn=8")), VENDOR_BASE)
    assert made[2:] == ["the base's CUDA", "its description"]


@pytest.mark.parametrize(
    ("change", "added"),
    [
        ({"pythons": ("3.9",)}, "Python 3.9"),
        ({"gcc": "10"}, "GCC 10"),
        ({"toolkit": Cuda("12.4")}, "CUDA 12.4"),
        ({"toolkit": Cuda("11.8"), "cuda_libs": ("cudnn=9",)}, "cudnn=9"),
    ],
)
def test_a_base_gets_the_parts_that_it_lacks(change, added):
    assert added in titles(on_base(**change), VENDOR_BASE)


def test_a_bases_gcc_that_the_toolkit_refuses_is_not_used():
    inspection = "libc glibc 2.28\ngcc 14.2.1"
    assert "GCC 11" in titles(on_base(toolkit=Cuda("12.4")), inspection)
    assert not any("GCC" in title for title in titles(on_base(toolkit=Cuda("12.8")), inspection))


@pytest.mark.parametrize(
    ("libc", "quoted"),
    [("glibc 2.34", "glibc 2.34"), ("glibc 2.5", "glibc 2.5"), ("musl libc (x86_64)", "no glibc")],
)
def test_a_base_with_another_c_library_is_refused(libc, quoted):
    with pytest.raises(UsageError, match=f"'base' has {quoted};"):
        titles(on_base(), f"libc {libc}")


def test_a_description_from_a_later_release_opens_unless_its_format_is_newer(tmp_path):
    path = tmp_path / "image.json"
    assert read_description(path) is None
    known = {"name": "n", "id": "i", "tool_python": "/p", "pythons": {"3.9": "/q"}}
    path.write_text(json.dumps({"format": 1, "later": True, **known}))
    assert read_description(path).pythons == {"3.9": "/q"}
    for text, problem in (json.dumps({"format": 2, **known}), "newer"), ("[", "not a description"):
        path.write_text(text)
        with pytest.raises(UnfitEnvironment, match=problem):
            read_description(path)


@pytest.mark.parametrize(
    ("cuda", "for_torch", "is_used"),
    [("12.8", False, True), ("12.8", True, False), ("13.0", True, True)],
)
def test_a_bases_gcc_must_suit_torch_as_well_as_nvcc(cuda, for_torch, is_used):
    made = titles(on_base(toolkit=Cuda(cuda), for_torch=for_torch), "libc glibc 2.28\ngcc 14.2.1")
    assert ("GCC 13" not in made) == is_used


def test_static_archives_are_one_more_layer_with_those_that_they_need():
    shared = names(replace(USUAL_IMAGE, cuda_libs=("cusparse",)))
    *below, top, _ = plan_layers(replace(USUAL_IMAGE, cuda_libs=("cusparse-static",))).steps
    assert [step.name for step in below] == shared[:-1]
    (request,) = top.layer.requests
    packages = ("libcusparse-static", "libnvjitlink-static", "cuda-nvcc-dev_linux-64")
    assert request.specs == (*packages, "cuda-version=12.4")
    assert request.otherwise[0] == (*packages, "cuda-version=12.5")
