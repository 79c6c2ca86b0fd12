"""`manyforge validate`, as it is typed."""

import subprocess
import sys

import pytest

from manyforge.accelerators import accelerator_of
from manyforge.files import sha256_of
from manyforge.model.image import ImageSpec
from manyforge.model.job import Plan
from manyforge.model.results import Artifact, JobResult
from manyforge.wheelhouse.folder import Wheelhouse
from tests.helpers import make_job, manyforge, write_files
from tests.validation.making import PYTHON, extension, library, linking, wheel

pytestmark = pytest.mark.slow
PROJECT = '[project]\nname = "demo"\nversion = "1.0"\n'


@pytest.fixture
def validate(offline, installer, tmp_path):
    def run(*arguments, python=("--python", PYTHON), **options):
        options.setdefault("cwd", tmp_path)
        return manyforge("validate", "--engine", "local", *python, *arguments, **options)

    return run


def record(folder, wheels, **result):
    house = Wheelhouse(folder)
    house.begin(Plan(jobs=tuple(job for job, _ in wheels)))
    for job, path in wheels:
        artifact = Artifact(file=path.name, sha256=sha256_of(path), size=path.stat().st_size)
        house.record(
            JobResult(job=job, status="built", artifacts=(artifact,), **result),
            {artifact.sha256: path},
        )
    house.finish()


def test_loose_wheels_are_installed_with_those_that_they_require(validate, tmp_path):
    wheel(tmp_path / "dist", name="core", version="1.0+cu124")
    wheel(tmp_path / "dist", {"core/__init__.py": "cu = 128"}, name="core", version="1.0+cu128")
    files = {"demo/__init__.py": "import core; assert not hasattr(core, 'cu')"}
    wheel(tmp_path / "dist", files, version="1.0+cu124", requires=["core==1.0"])
    summary = tmp_path / "summary.md"
    done = validate("dist", env={"GITHUB_STEP_SUMMARY": str(summary)})
    assert done.stdout.count("passed: loaded, not run on a GPU") == 3
    assert done.stdout.strip() in summary.read_text()


def test_a_failure_is_named_annotated_and_leaves_the_others_tried(validate, tmp_path):
    good, bad = wheel(tmp_path, name="good"), linking(tmp_path, "libabsent.so.1")
    damaged = tmp_path / "damaged-1.0-py3-none-any.whl"
    damaged.write_bytes(good.read_bytes()[:100])
    done = validate(good, bad, damaged, env={"GITHUB_ACTIONS": "true"}, expect=1)
    assert f"validation failed for {damaged.name}, {bad.name}\n" in done.stderr
    assert "libabsent.so.1 was not found" in done.stdout
    assert "::error " in done.stderr
    assert f"{good.name} on Python {PYTHON}: passed" in done.stderr


@pytest.mark.parametrize("limit", ["2kB", "0"])
def test_max_size_is_checked(validate, tmp_path, limit):
    made = wheel(tmp_path, {"demo/__init__.py": "#" * 3000})
    assert "failed the check" in validate(made, "--max-size", limit, expect=1).stderr


@pytest.mark.parametrize("folders", ["ab", "ba"])
def test_a_good_wheel_does_not_cover_for_a_bad_one_of_its_name(validate, tmp_path, folders):
    bad = wheel(tmp_path / "a", {"demo/__init__.py": "#" * 3000})
    wheel(tmp_path / "b")
    done = validate(*folders, "--max-size", "2kB", expect=1)
    assert f"validation failed for {bad.name}" in done.stderr


def test_wheels_for_other_systems_are_checked_and_not_run(validate, tmp_path):
    for platform in ("manylinux_2_28_ppc64le", "musllinux_1_2_x86_64", "win_amd64", "any"):
        wheel(tmp_path / "dist", tag=f"py3-none-{platform}")
    table = validate("dist").stdout
    assert table.count("not run: the wheel is not for Linux with glibc on x86_64") == 3
    assert table.count("passed") == 1


def test_only_the_end_of_a_failed_tests_output_is_shown(validate, tmp_path):
    shown = validate(wheel(tmp_path), "--test", "seq 1000; false", expect=1).stderr
    assert "  | 1000\n" in shown and "  | 900\n" not in shown


def test_a_validation_in_which_nothing_ran_fails(validate, tmp_path):
    done = validate(wheel(tmp_path), python=("--python", "3.15t"), expect=1)
    assert "no wheel was tried: this machine has no Python 3.15t" in done.stderr


def test_a_wheelhouse_brings_its_needs_and_its_project_the_tests(validate, tmp_path):
    settings = """
        [stage.core]
        [stage.binding]
        needs = ["core"]
        env = { WORD = "word" }
        test = "python {project}/check.py"
    """
    check = "import os, demo; assert os.environ['WORD'] == 'word'"
    project = write_files(
        tmp_path / "p", {"pyproject.toml": PROJECT, "manyforge.toml": settings, "check.py": check}
    )
    core, binding = wheel(tmp_path, name="core"), wheel(tmp_path, {"demo.py": "import core"})
    jobs = [
        make_job(id, python=PYTHON, needs=needs)
        for id, needs in [("core", ()), ("binding", ("core",))]
    ]
    record(project / "wheelhouse", list(zip(jobs, [core, binding], strict=True)))
    assert "import demo, test" in validate(cwd=project).stdout
    alone = validate(project / "wheelhouse" / binding.name)
    assert "import demo |" in alone.stdout
    (project / "wheelhouse" / core.name).unlink()
    assert "is missing" in validate(cwd=project, expect=2).stderr


def test_a_library_that_the_run_left_to_users_is_no_finding_later(validate, tmp_path):
    made = linking(tmp_path, "libcrypt.so.1")
    job = make_job(python=PYTHON, repair_exclude=("libcrypt.so*",))
    record(tmp_path / "wheelhouse", [(job, made)])
    assert "Findings" not in validate().stdout
    assert "Findings" in validate(made, expect=None).stdout


def test_a_loose_wheel_takes_the_tests_of_the_project(validate, tmp_path):
    settings = PROJECT + '[tool.manyforge]\ntest = "exit 7"\n'
    project = write_files(tmp_path / "p", {"pyproject.toml": settings})
    made = wheel(tmp_path)
    assert "exit status 7" in validate(made, "--project", project, expect=1).stderr
    assert "import demo, test" in validate(made, "--project", project, "--test", "true").stdout


def test_a_stage_is_known_by_its_name_in_a_file_with_a_byte_order_mark(validate, tmp_path):
    files = {
        "manyforge.toml": '[stage.one]\npath = "a"\ntest = "exit 7"\n[stage.two]\npath = "b"\n',
        "a/pyproject.toml": "\ufeff" + PROJECT.replace("demo", "my-demo"),
        "b/setup.py": "",
        "setup.py": "",
    }
    project = write_files(tmp_path / "p", files)
    made = wheel(tmp_path, name="my__demo")  # a spelling that stricter parsers refuse
    assert "no stage of" not in validate(made, "--project", project, expect=None).stderr
    done = validate(wheel(tmp_path, name="my-demo"), "--project", project, expect=1)
    assert "exit status 7" in done.stderr


@pytest.mark.parametrize("installer", ["pip"], indirect=True)
def test_an_offline_machine_lends_its_packages_and_needs_no_docker(installer, offline, tmp_path):
    made = wheel(tmp_path, {"demo/__init__.py": "import tenacity"}, requires=["tenacity"])
    write_files(tmp_path, {"p/test_it.py": "import demo\ndef test_it(): assert demo.tenacity"})
    without = "import sys; sys.modules.update(docker=None, rattler=None); import manyforge.__main__"
    command = [sys.executable, "-c", without, "validate", made, "--engine", "local"]
    command += [
        "--python",
        PYTHON,
        "--test",
        "pytest --disable-plugin-autoload {project}",
        "--test-requires",
        "pytest",
    ]
    done = subprocess.run(
        [*command, "--system-site-packages"], cwd=tmp_path / "p", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert offline.asked == []


def test_a_pre_release_is_chosen_only_when_asked_for(validate, offline):
    offline.add("demo", "1.0")
    offline.add("demo", "2.0rc1")
    assert "demo-1.0-" in validate("demo", "--index-url", offline.url).stdout
    assert "demo-2.0rc1-" in validate("demo", "--index-url", offline.url, "--pre").stdout


def test_a_release_that_is_not_there_fails_and_shows_no_password(validate, offline):
    url = offline.url.replace("://", "://user:secret-password@")
    done = validate("demo==3", "--index-url", url, "--verbose", expect=1)
    assert "No matching distribution found for demo==3" in done.stderr
    assert "secret-password" not in done.stdout + done.stderr


def test_a_release_with_a_damaged_library_fails_as_a_trial_does(validate, offline):
    made = offline.add("demo", files={"demo/libown.so": library()[:5000]})
    done = validate("demo", "--index-url", offline.url, expect=1)
    assert f"failed: {made.name}: demo/libown.so cannot be loaded" in done.stdout


def test_a_required_gpu_that_is_not_there_is_an_unfit_environment(validate, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "needs a GPU" in validate(wheel(tmp_path), "--gpu", "require", expect=3).stderr
    project = write_files(tmp_path / "p", {"pyproject.toml": PROJECT})
    flags = ("--engine", "local", "--gpu", "require", "--cuda", "12.4")
    assert "there is no GPU" in manyforge("run", project, *flags, cwd=tmp_path, expect=3).stderr


@pytest.mark.docker
def test_a_published_release_is_tried_with_its_core_and_the_cuda_that_it_links(engine, index):
    for toolkit, libraries in [(None, ()), ("12.4", ("libcudart.so.12",))]:
        engine.image(
            ImageSpec(
                kind="runtime", toolkit=accelerator_of(toolkit or "cpu"), libraries=libraries
            ),
            print,
        )
    core = {"demo/__init__.py": "", "demo/libown.so": library(links=["libcudart.so.12"])}
    index.add("demo", "1.2+cu124", core, tag="py3-none-manylinux_2_28_x86_64")
    binding = {
        "demo/binding/__init__.py": "from . import _c; import helper",
        "demo/binding/_c.abi3.so": extension("_c", links=["libown.so"], search="$ORIGIN/.."),
    }
    tag = "cp39-abi3-manylinux_2_28_x86_64"
    index.add("demo-binding", "1.2+cu124", binding, tag=tag, requires=["demo==1.2", "helper"])
    other = type(index)(index.folder / "other", f"{index.url}other/", [], {})
    other.add("helper")
    urls = ("--index-url", index.url, "--extra-index-url", other.url)
    done = manyforge("validate", "demo-binding==1.2", *urls, "--python", "3.8,3.12", expect=1)
    assert f"demo_binding-1.2+cu124-{tag}.whl on Python 3.12: passed" in done.stderr
    assert "validation failed for demo-binding==1.2\n" in done.stderr
    assert "libcudart.so.12" in done.stdout
