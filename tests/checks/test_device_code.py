import json

import pytest

from manyforge.checks.run import check_file
from manyforge.model.expected import Expected
from tests.checks.making import only, with_bytes
from tests.helpers import make_job
from tests.wheels.making import ANSWER, compiled, make_wheel

pytestmark = pytest.mark.docker

SCRIPT = """
set -e
cd "$1"
for name in a b; do echo "__global__ void $name(int *x) { *x = 1; }" > $name.cu; done
code() { echo "-gencode=arch=compute_$1,code=$2_$1"; }
nvcc="nvcc -Xcompiler -fPIC"
$nvcc -c a.cu -o both.o $(code 80 sm) $(code 90 sm)
$nvcc -c b.cu -o one.o $(code 80 sm)
$nvcc -c b.cu -o ptx.o $(code 80 sm) $(code 80 compute) -Xfatbin -compress-all
$nvcc -fatbin a.cu -o hopper.fatbin $(code 90a sm) $(code 90a compute)
$nvcc -cubin a.cu -o a.cubin -arch=sm_90a
$nvcc -ptx a.cu -o a.ptx -arch=sm_86
for name in both ptx; do gcc -shared $name.o -o $name.so; done
gcc -shared both.o one.o -o mixed.so
$nvcc -shared both.o -o linked.so --cudart none
ar rc static.a both.o one.o
bin2c -c -n code hopper.fatbin | gcc -shared -fPIC -x c - -o array.so
"""
FILES = "array.so both.so ptx.so mixed.so linked.so static.a hopper.fatbin a.cubin a.ptx"


@pytest.fixture(scope="module")
def built(engine, usual_image):
    with engine.sandbox(usual_image, name="device-code", building=True) as sandbox:
        assert sandbox.run(["bash", "-c", SCRIPT, "-", str(sandbox.work)], log=print) == 0
        return {name: {f"demo/{name}": sandbox.read(sandbox.work / name)} for name in FILES.split()}


@pytest.mark.parametrize(
    ("name", "machine_code", "ptx"),
    [
        ("mixed.so", ("8.0", "9.0"), ()),
        ("linked.so", ("8.0", "9.0"), ()),  # not the default one, of the link step's stub
        ("ptx.so", ("8.0",), ("8.0",)),
        ("static.a", ("8.0", "9.0"), ()),
        ("hopper.fatbin", ("9.0a",), ("9.0a",)),
        ("array.so", ("9.0a",), ("9.0a",)),
        ("a.cubin", ("9.0a",), ()),
        ("a.ptx", (), ("8.6",)),
    ],
)
def test_architectures_are_those_that_nvcc_was_asked_for(built, tmp_path, name, machine_code, ptx):
    report = check_file(make_wheel(tmp_path, built[name]), Expected(needs_device_code=True))
    assert (report.gpu_archs, report.ptx_archs, report.findings) == (machine_code, ptx, ())


@pytest.mark.parametrize(
    ("name", "promise", "patterns"),
    [
        ("both.so", ("8.0", "8.6", "9.0"), []),
        ("linked.so", ("8.0", "9.0"), []),
        ("linked.so", ("5.2",), ["error gpu-archs : has no code that runs on 5.2"]),
        ("both.so", ("7.5", "10.0"), ["error gpu-archs .* on 7.5", "error gpu-archs .* on 10.0"]),
        ("both.so", ("9.0+PTX",), ["error gpu-archs : has no PTX for 9.0"]),
        ("both.so", ("9.0a",), ["warning gpu-archs .* not compiled for 9.0a"]),
        ("mixed.so", ("9.0",), ["warning gpu-archs demo/mixed.so: .* 9.0 in 1 of its 2 fatbins"]),
        ("ptx.so", ("8.0+PTX",), []),
        ("ptx.so", ("9.0",), ["warning gpu-archs : runs on 9.0 only from PTX"]),
        ("hopper.fatbin", ("9.0", "9.0a+PTX"), []),
        ("hopper.fatbin", ("10.0",), ["error gpu-archs : has no code that runs on 10.0"]),
        ("hopper.fatbin", ("9.0+PTX",), ["error gpu-archs : has no PTX"]),
    ],
)
def test_each_fatbin_is_held_against_the_promise(built, found, name, promise, patterns):
    only(found(built[name], gpu_archs=promise), *patterns)


@pytest.mark.parametrize(
    ("settings", "fails"),
    [
        ({"has_cuda_sources": True}, True),
        ({"has_cuda_sources": True, "cuda": "cpu", "toolkit": None}, False),
        ({"gpu_archs": ("9.0",), "gpu_archs_promised": True}, False),
    ],
)
def test_cuda_sources_must_leave_device_code_of_their_own(built, tmp_path, settings, fails):
    files = {
        "demo/liba.so": compiled(ANSWER),
        "demo.libs/libcurand-0a1b2c3d.so.10": built["both.so"]["demo/both.so"],
    }
    report = check_file(make_wheel(tmp_path, files), make_job(**settings).checks)
    assert [finding.check for finding in report.findings] == ["device-code"] * fails


def test_a_damaged_fatbin(built, found):
    library = built["both.so"]["demo/both.so"]
    size = library.index(bytes.fromhex("50ed55ba")) + 8
    files = {"demo/both.so": with_bytes(library, size, b"\xff" * 8)}
    only(found(files, needs_device_code=True), "error fatbin-structure demo/both.so: .* cut off")


def test_a_label_that_static_linking_leaves_unknown(built, found):
    only(found(built["both.so"], version="1.0+cu124"), "warning cuda-label .* not verified")


def test_device_code_alone_fits_any_platform(built, found):
    only(found(built["a.cubin"], tag="py3-none-any"))


def test_a_librarys_size_is_split_by_architecture(built, tmp_path):
    (library, *_) = check_file(make_wheel(tmp_path, built["ptx.so"]), Expected()).largest
    assert (library.path, library.size) == ("demo/ptx.so", len(built["ptx.so"]["demo/ptx.so"]))
    assert set(library.device_code) == {"8.0", "8.0 PTX"}
    assert 0 < library.device_code["8.0 PTX"] < library.device_code["8.0"] < library.size


@pytest.mark.parametrize(
    ("name", "offered", "cure"),
    [
        ("both.so", ("7.0", "9.0+PTX"), None),
        ("ptx.so", ("7.0", "12.0+PTX"), None),
        ("both.so", ("7.5", "12.0+PTX"), ("8.0", "9.0")),
        ("hopper.fatbin", ("7.5", "12.0+PTX"), ("9.0a",)),
    ],
)
def test_without_a_promise_something_must_run_on_the_newest_gpu(built, found, name, offered, cure):
    findings = found(built[name], offered_archs=offered)
    only(findings, *["error gpu-archs : has no code that runs on 12.0,"] * bool(cure))
    if cure:
        assert findings[0].endswith(f"gpu-archs = {json.dumps(cure)}")
        only(found(built[name], gpu_archs=cure))


def test_a_library_that_compiles_its_kernels_at_run_time_gets_only_a_warning(tmp_path):
    code = '#include <dlfcn.h>\nvoid *f() { return dlsym(dlopen("a", 1), "nvrtcCompileProgram"); }'
    wheel = make_wheel(tmp_path, {"demo/jit.so": compiled(code)})
    findings = check_file(wheel, Expected(needs_device_code=True)).findings
    assert [found.severity for found in findings if found.check == "device-code"] == ["warning"]
