"""Archives of libraries, laid out as libtorch's is."""

import io
import tarfile
import zipfile

import pytest

from tests.helpers import manyforge, write_files
from tests.wheels.making import needing, stub, write_zip

CONFIG = """
add_library(demo SHARED IMPORTED)
set_target_properties(demo PROPERTIES IMPORTED_LOCATION ${CMAKE_CURRENT_LIST_DIR}/../../libdemo.so
    INTERFACE_INCLUDE_DIRECTORIES ${CMAKE_CURRENT_LIST_DIR}/../../../include)
"""
PROGRAM = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(demo REQUIRED)
        add_executable(user user.c)
        target_link_libraries(user demo)
    """,
    "user.c": '#include <stdio.h>\n#include <demo.h>\nint main() { printf("=%d\\n", twice()); }',
}


def members(rpath="$ORIGIN"):
    return {
        "demo/lib/libdemo.so": needing(
            "libcore.so.1", rpath=rpath, flags=("-Wl,-soname,libdemo.so",)
        ),
        "demo/lib/libcore.so.1.2": stub("libcore.so.1"),
        "demo/include/demo.h": b"int twice(void);",
        "demo/lib/cmake/demo/demo-config.cmake": CONFIG.encode(),
    }


def as_tar(path, files, link="libcore.so.1.2"):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
        if link:
            info = tarfile.TarInfo("demo/lib/libcore.so.1")
            info.type, info.linkname = tarfile.SYMTYPE, link
            archive.addfile(info)
    return path


def as_zip(path, files):
    with zipfile.ZipFile(write_zip(path, files), "a") as archive:
        link = zipfile.ZipInfo("demo/lib/libcore.so.1")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, "libcore.so.1.2")
    return path


@pytest.mark.slow
def test_libraries_may_rely_on_the_folder_that_programs_are_linked_against(tmp_path):
    archive = as_tar(tmp_path / "demo.tgz", members(rpath=None))
    assert "load 2 libraries" in manyforge("validate", archive, "--engine", "local").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "words"),
    [(None, "libcore.so.1 was not found"), ("/usr/lib/libcore.so.1.2", "cannot unpack it")],
)
def test_a_library_that_cannot_be_loaded_fails_by_name(tmp_path, link, words):
    archive = as_tar(tmp_path / "demo.tar.gz", members(), link)
    assert words in manyforge("validate", archive, "--engine", "local", expect=1).stderr


@pytest.mark.docker
def test_a_program_is_built_against_it_and_run(tmp_path):
    archive = as_zip(tmp_path / "demo-1.0.zip", members())
    project = write_files(tmp_path / "project", PROGRAM)
    test = "cmake -S {project} -B . && cmake --build . && ./user | grep =84 && ls $ARCHIVE/lib"
    done = manyforge("validate", archive, "--test", test, "--project", project)
    assert "load 2 libraries, test" in done.stdout
    assert "demo-1.0.zip: passed" in done.stderr
    failed = manyforge("validate", archive, "--test", "gcc -v && false", cwd=project, expect=1)
    assert "the test failed" in failed.stderr
