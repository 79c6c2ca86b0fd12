from manyforge.wheels.contents import WheelLibrary, read_contents
from tests.wheels.making import EXTENSION, PLATFORM, make_wheel, needing, stub


def test_contents_are_given_as_they_will_be_installed(tmp_path):
    files = {
        "demo-1.0.data/platlib/ext.so": needing("libb.so.1", "libcudart.so.12", source=EXTENSION),
        "demo-1.0.data/scripts/run.py": b"",
        "demo.libs/libb.so": stub("libb.so.1"),
        "demo/inner/__init__.py": b"",
        "space/plugin/__init__.py": b"",
        "space/plugin/part.py": b"",
        "single.py": b"",
    }
    contents = read_contents(make_wheel(tmp_path, files, requires=["numpy"]))
    assert str(contents.name) == f"demo-1.0-py3-none-{PLATFORM}.whl"
    assert contents.requires_dist == ("numpy",)
    assert {"ext.so", "../../../bin/run.py"} <= contents.files
    assert contents.top_level == ("demo", "ext", "single", "space.plugin")
    assert contents.outside_libraries == ("libc.so.6", "libcudart.so.12")
    assert contents.libraries[0] == WheelLibrary(
        path="demo.libs/libb.so", has_pyinit=False, needed=("libc.so.6",), soname="libb.so.1"
    )
    assert (contents.libraries[1].path, contents.libraries[1].has_pyinit) == ("ext.so", True)
    assert contents.installed_size > sum(map(len, files.values()))
