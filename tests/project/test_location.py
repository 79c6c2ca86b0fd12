import pytest

from tests.helpers import commit_all, write_files
from tests.plan.projects import first_job, plan, refusal
from tests.project import kinds

PACKAGE = kinds.under("bindings/python", kinds.scikit_build_core())
STUB = {"setup.py": "from setuptools import setup\nsetup(name='demo-git', packages=[])"}


@pytest.mark.parametrize(
    "top",
    [
        {"README.md": ""},
        {"pyproject.toml": "[tool.ruff]\nline-length = 100"},
        STUB,
        kinds.under("examples/plugin", kinds.setuptools())
        | kinds.under("extern/x", kinds.setuptools()),
        kinds.under("cli", STUB),
        {"ci/setup.py": "run(['cmake', '..'])", "ci/k.cu": ""},
    ],
)
def test_the_package_is_found_below_the_top(tmp_path, top):
    job = first_job(tmp_path, files=top | PACKAGE)
    assert (job.path, job.has_cuda_sources) == ("bindings/python", True)


def test_the_sign_of_cuda_is_one_that_the_package_compiles(tmp_path):
    planned = plan(tmp_path, files={"analysis/other.cu": kinds.KERNEL} | PACKAGE)
    (sign,) = (guess for guess in planned.guesses if "cuda" in guess.settings)
    assert sign.file.startswith("bindings/python/")


def test_a_real_package_at_the_top_or_a_setting_wins(tmp_path):
    assert first_job(tmp_path / "real", files=kinds.setuptools() | PACKAGE).path == "."
    for settings in ("path = '.'", "cuda = 'cpu'", "build = 'sdist'"):
        assert first_job(tmp_path, settings, STUB | PACKAGE).path == "."


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("sed -i 's/a/b/' */*/setup.py", "bindings/python"),
        ("printf '[tool]' >> bindings/python/pyproject.toml", "bindings/python"),
        ("printf '[project]' >> ./pyproject.toml", "."),
        ("sed -i 's/a/b/' a.in; ./configure", "."),
    ],
)
def test_only_a_shell_line_that_may_write_a_package_ends_the_search(tmp_path, line, path):
    assert first_job(tmp_path, f'before-build = "{line}"', STUB | PACKAGE).path == path


def test_several_packages_are_listed_as_lines_to_paste(tmp_path):
    files = PACKAGE | kinds.under("ops", kinds.setuptools())
    lines = [line for line in refusal(tmp_path, files=files).splitlines() if "path = " in line]
    assert [first_job(tmp_path, line, files).path for line in lines] == ["bindings/python", "ops"]


SHARED = {"src/k.cu": f"#include <cufft.h>\n{kinds.KERNEL}", "CMakeLists.txt": kinds.CUDA_CMAKE}
REACHING = {
    "a source in CMake": kinds.scikit_build_core(
        cmake=kinds.CUDA_CMAKE + "add_library(a ../../src/k.cu)"
    ),
    "a variable in CMake": kinds.scikit_build_core(
        cmake='set(TOP "${CMAKE_CURRENT_SOURCE_DIR}/../..")\nadd_subdirectory(${TOP} top)'
    ),
    "source-dir": kinds.scikit_build_core("[tool.scikit-build]\ncmake.source-dir = '../..'"),
    "a pattern": kinds.setuptools("SOURCES = glob('../../src/*.cu')"),
    "os.path": kinds.setuptools(
        "TOP = dirname(dirname(dirname(abspath(__file__))))\njoin(TOP, 'src')"
    ),
    "pathlib": kinds.setuptools("SOURCES = Path(__file__).resolve().parents[2] / 'src'"),
    "meson": kinds.meson_python() | {"meson.build": "library('a', '../../src/k.cu')"},
    "cargo": kinds.maturin(features="[dependencies.core]\npath = '../../src'"),
}


@pytest.mark.parametrize("kind", REACHING)
def test_a_package_that_reaches_up_gets_the_whole_repository(tmp_path, kind):
    own = {name: text for name, text in REACHING[kind].items() if not name.endswith(".cu")}
    commit_all(write_files(tmp_path, SHARED | kinds.under("bindings/python", own)))
    for named, root in ((tmp_path / "bindings/python", "../.."), (tmp_path, ".")):
        made = plan(named, files={})
        job = made.jobs[0]
        assert (made.root, job.path) == (root, "bindings/python")
        assert (job.cuda_libs, job.has_cuda_sources) == (("cufft",), True)


def test_the_settings_keep_their_meaning_in_the_wider_copy(tmp_path):
    files = REACHING["a pattern"] | {"demo/version.py": ""}
    commit_all(write_files(tmp_path, SHARED | kinds.under("python/demo", files)))
    settings = """
        include = "generated"
        version-file = "demo/version.py"
        before-build = "./generate {project}/out"
        env = { HEADERS = "/project/include:/usr/project" }
        test = "pytest {project}/tests"
    """
    job = first_job(tmp_path / "python/demo", settings, {})
    assert (job.include, job.version_file) == (
        ("python/demo/generated",),
        "python/demo/demo/version.py",
    )
    assert job.before_build == ("cd ./python/demo", "./generate /project/python/demo/out")
    assert job.env == {"HEADERS": "/project/python/demo/include:/usr/project"}
    assert job.tests.command == "pytest {project}/python/demo/tests"


def test_nothing_outside_the_repository_is_copied(tmp_path):
    write_files(tmp_path, SHARED | kinds.under("a/b", REACHING["a pattern"]))
    commit_all(tmp_path / "a")
    assert plan(tmp_path / "a/b", files={}).root == "."


def test_without_git_only_a_compiled_source_widens_the_copy(tmp_path):
    write_files(tmp_path, SHARED | {"notes.txt": ""})
    assert plan(tmp_path / "a/b", files=REACHING["a source in CMake"]).root == "../.."
    assert plan(tmp_path / "c/d", files=kinds.setuptools("open('../../notes.txt')")).root == "."


def test_a_mere_look_at_the_parent_does_not_widen_it(tmp_path):
    files = kinds.setuptools(
        "up = join(up, up, up, '..')\nsys.path.append('..')\nopen('../missing.txt')"
    )
    commit_all(write_files(tmp_path, kinds.under("a", files)))
    assert plan(tmp_path / "a", files={}).root == "."
