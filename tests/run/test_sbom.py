import json

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.run.projects import CMAKE_CUDA, KERNEL, files_in, member, project, run

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]

OPENMP = 'extern "C" int omp_get_max_threads(); int threads() { return omp_get_max_threads(); }'
FILES = CMAKE_CUDA | {
    "CMakeLists.txt": CMAKE_CUDA["CMakeLists.txt"] + "    target_link_libraries(tiny PRIVATE gomp)",
    "kernel.cu": KERNEL + OPENMP,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = project(tmp_path_factory.mktemp("sbom"), FILES, "sbom = true")
    run(made, "--no-validate")
    return made


def test_it_lists_what_was_bundled_and_what_was_linked_statically(folder):
    text = member(next(folder.glob("wheelhouse/*.whl")), "sboms/manyforge.cdx.json").decode()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    listed = {
        (part["name"].partition(".")[0], part["properties"][0]["value"]): part.get("purl", "")
        for part in json.loads(text)["components"]
    }
    assert listed["libgomp", "bundled"].startswith("pkg:conda/libgomp@")
    assert listed["libcudart_static", "static"].startswith("pkg:conda/cuda-cudart-static")
    assert "@12.4." in listed["libcudart_static", "static"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "more", ['cuda = "13.0"', 'cuda = "12.4"\nenv = { LDFLAGS = "-fuse-ld=bfd" }']
)
def test_links_are_seen_with_another_gcc_or_a_chosen_linker(tmp_path, more):
    cell = 'python = "3.11"\ngpu-archs = "9.0"\n'
    run(project(tmp_path, CMAKE_CUDA, f"sbom = true\n{more}", cell=cell), "--no-validate")
    assert b"libcudart_static.a" in member(
        next(tmp_path.glob("wheelhouse/*.whl")), "manyforge.cdx.json"
    )


@pytest.mark.exhaustive
def test_a_rebuild_gives_the_same_bytes(folder):
    run(folder, "--no-validate", "--rebuild", "--output", "again")
    assert files_in(folder / "again") == files_in(folder / "wheelhouse")
