import pytest

from tests.helpers import manyforge, write_files
from tests.plan.projects import jobs, plan, refusal
from tests.project import kinds

PYTHONS = "3.10,3.11,3.12"
LIMITED = "options={'bdist_wheel': {'py_limited_api': 'cp310'}}"
ABI3 = kinds.setuptools(arguments=LIMITED)
GET_TAG = "class Wheel(bdist_wheel):\n  def get_tag(self):\n    return {}, super().get_tag()[2]"
RUN_TIME = {
    "pyproject.toml": kinds.pyproject("flit_core.buildapi", "flit_core"),
    "mylib/__init__.py": "import cupy\nmodule = cupy.RawModule(path='k.cu')",
    "mylib/k.cu": kinds.KERNEL,
}
DECLARING = {
    "setup() options": (ABI3, "abi3", "setup.py:3"),
    "setup.cfg": (
        kinds.setuptools() | {"setup.cfg": "[bdist_wheel]\npy_limited_api = cp39"},
        "abi3",
        "setup.cfg:2",
    ),
    "tool.distutils": (
        kinds.setuptools()
        | {"pyproject.toml": "[tool.distutils.bdist_wheel]\npy-limited-api='cp38'"},
        "abi3",
        "pyproject.toml:2",
    ),
    "get_tag abi3": (kinds.setuptools(GET_TAG.format("'cp38', 'abi3'")), "abi3", "setup.py:4"),
    "get_tag none": (kinds.setuptools(GET_TAG.format("'py3', 'none'")), "py3-none", "setup.py:4"),
    "around a package with an extension module": (
        kinds.setuptools(GET_TAG.format("'py3', 'none'"))
        | kinds.under("demo-jax", kinds.setuptools() | {"k.cu": "#include <Python.h>"}),
        "py3-none",
        "setup.py:4",
    ),
    "scikit-build-core abi3": (
        kinds.scikit_build_core("[tool.scikit-build]\nwheel.py-api = 'cp39'"),
        "abi3",
        "pyproject.toml:8",
    ),
    "scikit-build-core py3": (
        kinds.scikit_build_core("[tool.scikit-build.wheel]\npy-api = 'py2.py3'"),
        "py3-none",
        "pyproject.toml:8",
    ),
    "py-build-cmake": (
        kinds.scikit_build_core("[tool.py-build-cmake.wheel]\npython_abi = 'abi3'"),
        "abi3",
        "pyproject.toml:8",
    ),
    "meson-python": (
        kinds.meson_python("[tool.meson-python]\nlimited-api = true"),
        "abi3",
        "pyproject.toml:8",
    ),
    "pyo3": (kinds.maturin(pyo3="['abi3-py39']"), "abi3", "Cargo.toml:4"),
    "a default feature": (
        kinds.maturin(features="default = ['stable']\nstable = ['pyo3/abi3-py310']"),
        "abi3",
        "Cargo.toml:7",
    ),
    "a Cargo workspace": (
        kinds.under("py", kinds.maturin())
        | {"py/Cargo.toml": "[dependencies]\npyo3.workspace = true"}
        | {"Cargo.toml": "[workspace.dependencies]\npyo3.features = ['abi3-py38']"},
        "abi3",
        "Cargo.toml:2",
    ),
    "maturin cffi": (
        kinds.maturin("[tool.maturin]\nbindings = 'cffi'", pyo3=""),
        "py3-none",
        "pyproject.toml:8",
    ),
    "hatch": (kinds.hatch("data['tag'] = f'py3-none-{platform}'"), "py3-none", "hatch_build.py:1"),
    "compiled at run time": (RUN_TIME, "py3-none", "mylib/__init__.py:2"),
}


@pytest.mark.parametrize("kind", DECLARING)
def test_a_declared_tag_gives_one_job(tmp_path, kind):
    files, tag, place = DECLARING[kind]
    made = plan(tmp_path, files=files, python=PYTHONS)
    assert [(job.tag, job.pythons) for job in made.jobs] == [(tag, ("3.10", "3.11", "3.12"))]
    assert [f"{guess.file}:{guess.line}" for guess in made.guesses if "tag" in guess.settings] == [
        place
    ]


@pytest.mark.parametrize(
    "files",
    [
        kinds.setuptools(arguments="py_limited_api=True"),  # of an Extension: no tag follows
        kinds.setuptools(f"if os.getenv('STABLE'):\n  more = dict({LIMITED})"),
        kinds.setuptools(f"# setup({LIMITED})"),
        kinds.setuptools(GET_TAG.format("'py3', 'none'")) | {"k.cu": "#include <Python.h>"},
        kinds.meson_python(),
        kinds.maturin(features="stable = ['pyo3/abi3']"),
        kinds.hatch("data['infer_tag'] = True"),
    ],
)
def test_a_tag_in_doubt_is_not_guessed(tmp_path, files):
    assert [job.tag for job in plan(tmp_path, files=files, python=PYTHONS).jobs] == [None] * 3


def test_pythons_that_the_tag_does_not_cover_keep_their_jobs(tmp_path):
    files = kinds.scikit_build_core("[tool.scikit-build]\nwheel.py-api = 'cp312'")
    made = plan(tmp_path, files=files, python="3.11,3.12,3.13,3.13t")
    assert {job.id: (job.tag, job.pythons) for job in made.jobs} == {
        "wheel_cp311": (None, ("3.11",)),
        "wheel_cp312": ("abi3", ("3.12", "3.13")),
        "wheel_cp313t": (None, ("3.13t",)),
    }
    assert not made.left_out


def test_a_tag_may_depend_on_torchs_version(tmp_path):
    head = "import torch\nstable = torch.__version__ >= '2.6.0'"
    files = kinds.setuptools(head, f"{LIMITED} if stable else {{}}")
    found = jobs(tmp_path, files=files, python="3.11,3.12", torch="2.5.1,2.6.0")
    assert [job.tag for job in found.values()] == [None, None, "abi3"]


def test_the_default_pythons_are_those_that_the_limited_api_allows(tmp_path):
    files = kinds.maturin(pyo3="['abi3-py313']")
    assert [job.pythons for job in plan(tmp_path, files=files).jobs] == [("3.13", "3.14")]


def test_only_lists_the_ids_where_a_python_has_no_job_of_its_own(tmp_path):
    said = refusal(tmp_path, files=ABI3, python=PYTHONS, only="wheel_cp312")
    assert "matches no job; the ids are wheel_cp310\n" in said


@pytest.mark.parametrize(
    "settings",
    [
        "tag = ''",
        "local-version = '{python}'",
        "[[override]]\nwhen = { python = '3.11' }\nenv = { A = '1' }",
    ],
)
def test_settings_for_each_python_keep_a_job_for_each(tmp_path, settings):
    assert len(jobs(tmp_path, settings, ABI3, python=PYTHONS)) == 3


def test_a_guessed_tag_comes_with_a_build_for_each_python_in_case_it_is_wrong(tmp_path):
    combining = "cuda = ['12.8', '13.0']\ncombine = true"
    for settings, parts in (("", 1), (combining, 2)):
        (job,) = plan(tmp_path, settings, ABI3, python=PYTHONS).jobs
        found = [[(b.cell.python, b.wheel.tag) for b in other.builds] for other in job.per_python]
        assert found == [[(python, None)] * parts for python in PYTHONS.split(",")]
    assert not plan(tmp_path, "tag = 'abi3'", ABI3, python=PYTHONS).jobs[0].per_python


def test_init_does_not_make_an_order_of_a_guessed_tag(tmp_path):
    manyforge("init", cwd=write_files(tmp_path, ABI3))
    assert plan(tmp_path, files={}).jobs[-1].per_python


def test_kernels_that_ship_as_text_promise_no_device_code(tmp_path):
    embedding = kinds.scikit_build_core(cmake="project(demo CXX)") | {"a.cpp": "#include <nvrtc.h>"}
    as_ptx = kinds.maturin() | {"build.rs": "builder.build_ptx()"}
    forgetful = RUN_TIME | {"mylib/__init__.py": ""}
    projects = {"a": RUN_TIME, "b": embedding, "c": as_ptx, "d": forgetful}
    promised = [plan(tmp_path / n, files=of).jobs[0].has_cuda_sources for n, of in projects.items()]
    assert promised == [False, False, False, True]
