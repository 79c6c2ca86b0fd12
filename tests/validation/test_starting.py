"""Commands and programs, and what a wheel does to its process and its neighbours."""

import pytest

from tests.validation.making import library, wheel
from tests.wheels.making import FLUSH, compiled, needing

pytestmark = pytest.mark.slow
FLUSHING = f"__attribute__((constructor)) void start(void) {{ {FLUSH} }}"
LOADS = "import ctypes; ctypes.CDLL(__path__[0] + '/libown.so')"


def with_command(folder, code, entry="demo.cli:main", **options):
    entries = {"demo-1.0.dist-info/entry_points.txt": f"[console_scripts]\nrun = {entry}\n"}
    return wheel(folder, {"demo/__init__.py": "", "demo/cli.py": code, **entries}, **options)


def test_a_command_is_loaded_and_not_run(locally, tmp_path):
    [trial] = locally(with_command(tmp_path, "def main(): raise SystemExit(1)"))
    assert (trial.status, trial.ran) == ("passed", ("import demo", "load 1 command"))


@pytest.mark.parametrize(
    ("code", "reason"),
    [("from demo.kernels import main", "demo.kernels"), ("def mian(): pass", "attribute 'main'")],
)
def test_a_command_that_cannot_start_fails(locally, tmp_path, code, reason):
    [trial] = locally(with_command(tmp_path, code))
    assert trial.status == "failed"
    assert trial.reason.startswith("the command run cannot start") and reason in trial.reason


def test_a_command_may_need_an_extra_but_only_one_that_helps(locally, offline, tmp_path):
    offline.add("pyfancy", files={"fancy.py": "def main(): pass"})
    extra = {"requires": ["pyfancy; extra == 'cli'"], "headers": ["Provides-Extra: cli"]}
    [trial] = locally(with_command(tmp_path, "from fancy import main", **extra))
    assert (trial.status, trial.ran[-1]) == (
        "passed",
        "not the command run, which needs the extra cli",
    )
    [trial] = locally(with_command(tmp_path, "from plain import main", **extra))
    assert trial.status == "failed" and "plain" in trial.reason


def test_the_imports_of_a_script_are_run_and_nothing_else(locally, tmp_path):
    def trial_of(code):
        files = {"demo/__init__.py": "", "demo-1.0.data/scripts/run": f"#!python\n{code}"}
        return locally(wheel(tmp_path, files))[0]

    assert trial_of("'Help.'\nimport demo\nraise SystemExit(1)").status == "passed"
    assert "the command run cannot start" in trial_of("import demo.cli").reason


def test_a_program_must_find_its_libraries_and_symbols(locally, tmp_path):
    main = "int answer(void); int main(void) { return answer(); }"
    files = {"demo/__init__.py": "", "demo/tool": needing("libown.so", source=main, flags=["-pie"])}
    [trial] = locally(wheel(tmp_path, files))
    assert "the program demo/tool cannot start: libown.so was not found" in trial.reason
    [trial] = locally(wheel(tmp_path, files | {"demo/libown.so": library(code="int other;")}))
    assert "cannot start: error: undefined symbol: answer" in trial.reason
    [trial] = locally(wheel(tmp_path, files | {"demo/libown.so": library()}))
    assert (trial.status, trial.ran[-1]) == ("passed", "link 1 program")


def test_a_change_of_the_arithmetic_counts_against_the_one_who_makes_it(locally, offline, tmp_path):
    flushing = compiled(FLUSHING)
    own = {"demo/__init__.py": "", "demo/libown.so": flushing}
    [trial] = locally(wheel(tmp_path, own))
    assert "loading demo/libown.so changes the floating-point mode" in trial.reason
    assert locally(wheel(tmp_path, own), ignore_checks=("arithmetic-mode",))[0].status == "passed"
    offline.add("rude", files={"rude/__init__.py": LOADS, "rude/libown.so": flushing})
    [trial] = locally(wheel(tmp_path, {"demo/__init__.py": "import rude"}, requires=["rude"]))
    assert trial.status == "passed", trial.reason
    both = own | {"demo/__init__.py": f"import rude; {LOADS}"}
    assert "importing demo changes" in locally(wheel(tmp_path, both, requires=["rude"]))[0].reason


def test_a_requirement_must_not_overwrite_the_wheels_files(locally, offline, tmp_path):
    offline.add("other", files={"demo/util.py": "theirs = 1", "LICENSE": "theirs"})
    files = {"demo/__init__.py": "", "demo/util.py": "", "LICENSE": "ours"}
    [trial] = locally(wheel(tmp_path, files, requires=["other"]))
    assert "the requirement other installs another demo/util.py" in trial.reason


def test_an_undefined_symbol_of_cuda_is_given_its_cause(locally, tmp_path):
    code = "void __cudaRegisterLinkedBinary_k(void); void f() { __cudaRegisterLinkedBinary_k(); }"
    [trial] = locally(wheel(tmp_path, {"demo/libown.so": library(code=code)}))
    assert "were not device-linked" in trial.reason


def test_a_package_that_only_serves_a_command_may_need_its_extra(locally, tmp_path):
    entries = {"demo-1.0.dist-info/entry_points.txt": "[console_scripts]\nd = demod:main [d]\n"}
    files = {"demo/__init__.py": "", "demod/__init__.py": "import server", **entries}
    [trial] = locally(wheel(tmp_path, files, requires=["server; extra == 'd'"]))
    assert (trial.status, trial.ran) == ("passed", ("import demo",))
