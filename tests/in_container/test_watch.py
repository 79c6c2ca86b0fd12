"""The watch on a back end's processes, in a real interpreter."""

import json
import subprocess
import sys

import pytest

from manyforge.in_container.probes.build_cmake import Configured
from tests.helpers import REPOSITORY, write_files

START = f"""
import runpy, sys
sys.path.insert(0, {str(REPOSITORY / "manyforge/in_container")!r})
from probes import build_hooks
del sys.argv[0]
build_hooks.install()
runpy.run_path(sys.argv[0])
"""
ORDERS = {"own_names": ["demo"], "named": ["BUILD_GPU"], "vendor_folders": ["third_party"]}


def switches_of(folder, code, script="setup.py", **orders):
    """Run a script, and return the variables that were set, and those left to the user."""
    write_files(folder, {script: f"import os\n{code}", "calls": ""})
    variables = {
        "FORCE_CUDA": "1",
        "CUDA_HOME": "/cuda",
        "MANYFORGE_CALL_LOG": str(folder / "calls"),
        "MANYFORGE_PROJECT_FOLDER": str(folder),
        "MANYFORGE_WATCH": json.dumps({**ORDERS, "wants_kernels": True, **orders}),
    }
    subprocess.run([sys.executable, "-S", "-c", START, folder / script], env=variables, check=True)
    notes = map(json.loads, (folder / "calls").read_text().splitlines())
    noted = [note["switch"] for note in notes if "switch" in note]
    return [
        {switch["name"]: switch["value"] for switch in noted if switch["is_set"] == is_set}
        for is_set in (True, False)
    ]


def test_a_script_that_asks_nothing_loads_nothing_for_the_watch(tmp_path):
    code = "import sys\nassert not {'dis', 'json', 'pathlib'} & {*sys.modules}"
    assert switches_of(tmp_path, code) == [{}, {}]


@pytest.mark.parametrize(
    ("code", "env"),
    [
        ("assert os.getenv('DEMO_FORCE_BUILD', 'FALSE') == 'TRUE'", {"DEMO_FORCE_BUILD": "TRUE"}),
        ("N = 'demo'\nassert os.getenv(f'{N.upper()}_FORCE_BUILD')", {"DEMO_FORCE_BUILD": "1"}),
        ("assert os.environ.get('WITH_CUDA', '').lower() in ('on', 'yes')", {"WITH_CUDA": "on"}),
        ("A = os.getenv('USE_CUDA')\nB = 'yes'\nassert A == 'True'", {"USE_CUDA": "True"}),
        ("assert int(os.environ.get('BUILD_CUDA_EXT', 0))\nB = 'on'", {"BUILD_CUDA_EXT": "1"}),
        ("assert os.getenv('FORCE_CUDA') == 'TRUE'", {"FORCE_CUDA": "TRUE"}),
        ("assert 'DEMO_ENABLE_CUDA' in os.environ", {"DEMO_ENABLE_CUDA": "1"}),
        (
            "def on(name):\n  return os.getenv(name, '') in {'ON', 'Y'}\nassert on('USE_GPU')",
            {"USE_GPU": "ON"},
        ),
        ("assert os.getenv('SKIP_CUDA_BUILD', 'TRUE') != 'TRUE'", {"SKIP_CUDA_BUILD": "FALSE"}),
        ("os.getenv('SKIP_CUDA_BUILD', 'FALSE'), os.getenv('USE_CUDA', '1')", {}),
        ("os.getenv('DEMO_NO_BUILD_CUDA'), os.getenv('DISABLE_CUDA_FAST_MATH', '1')", {}),
        ("assert os.environ.setdefault('USE_CUDA', '0') == '0'", {}),
        ("assert os.getenv('WITH_CUDA', '/opt/cuda') == '/opt/cuda'", {}),
        ("os.environ.get('CUDA_TOOLKIT_ROOT_DIR')", {"CUDA_TOOLKIT_ROOT_DIR": "/cuda"}),
        ("assert os.environ['CUDAHOME'] == '/cuda'", {"CUDAHOME": "/cuda"}),
        ("assert os.getenv('CUDA_DIR', 'src/cuda') == 'src/cuda'", {}),
        ("assert os.getenv('BUILD_GPU') is None  # the settings name it", {}),
    ],
)
def test_a_variable_that_forces_a_real_build_is_set_as_it_is_read(tmp_path, code, env):
    assert switches_of(tmp_path, code) == [env, {}]


@pytest.mark.parametrize(
    "name",
    [
        "A_BUILD_OLD_CUDA",
        "DEBUG_CUDA_EXT",
        "LLVM_BUILD_FROM_SOURCE",
        "DEMO_TESTS_USE_GPU",
        "DEMO_EXT",
        "DEMO_WITH_OPS",
    ],
)
def test_a_variable_with_more_words_in_its_name_is_only_noted(tmp_path, name):
    assert switches_of(tmp_path, f"assert os.getenv('{name}', '0') != '1'") == [{}, {name: "1"}]


def test_kernels_are_not_asked_for_without_a_toolkit_nor_of_vendored_code(tmp_path):
    code = "os.getenv('WITH_CUDA'), os.getenv('FORCE_BUILD')"
    assert switches_of(tmp_path, code, wants_kernels=False) == [{"FORCE_BUILD": "1"}, {}]
    assert switches_of(tmp_path, code, "third_party/other/setup.py") == [{}, {}]


def test_a_back_end_imports_torch_without_collections_and_loses_no_unclosed_file(tmp_path):
    script = f"""
import gc, sys
sys.path.append({str(tmp_path)!r})
unclosed = [open({str(tmp_path / "version.txt")!r}, "w")]
unclosed.append(unclosed)
unclosed[0].write("1.0")
import torch
assert gc.isenabled() and not torch.COLLECTS
"""
    write_files(tmp_path, {"torch.py": "import gc; COLLECTS = gc.isenabled()"})
    switches_of(tmp_path, script, "_in_process.py")
    assert (tmp_path / "version.txt").read_text() == "1.0"


NOISE = "CMAKE_CUDA_FLAGS:STRING=\nCUDA_VERBOSE_BUILD:BOOL=OFF\nBUILD_CUDA_TESTS:BOOL=OFF\n"


@pytest.mark.parametrize(
    ("cache", "option"),
    [
        ("CUDA_FAST:BOOL=OFF\nX_GPU_TIMING:BOOL=OFF\nX_USE_CUDA:BOOL=OFF", ("X_USE_CUDA", "ON")),
        ("//Use the GPU\nACCELERATE:BOOL=OFF", ("ACCELERATE", "ON")),
        ("CPU_ONLY:BOOL=ON", ("CPU_ONLY", "OFF")),
        ("BACKEND:STRING=cpu\nBACKEND-STRINGS:INTERNAL=cpu;cuda", ("BACKEND", "cuda")),
        ("USE_CUDA:BOOL=ON\nNO_CUDA:BOOL=OFF", None),
    ],
)
def test_the_option_that_left_cuda_off_is_read_from_cmakes_cache(tmp_path, cache, option):
    write_files(tmp_path, {"CMakeCache.txt": NOISE + cache})
    assert Configured(str(tmp_path)).cuda_option() == option
