"""The demo, as the README gives it, and what users do next."""

import json
import shutil
import time
from types import SimpleNamespace

import pytest

from manyforge.model.versions import USUAL_PYTHONS, python_tag
from tests.helpers import git
from tests.run.projects import example, files_in, jobs_of, member, run, statuses

pytestmark = pytest.mark.docker

DEMO = ("--platform", "manylinux_2_28_x86_64", "--no-jax")
BINDINGS = [f"paddle_{python_tag(python)}" for python in USUAL_PYTHONS]


@pytest.fixture(scope="module")
def first(tmp_path_factory, usual_image):
    root = tmp_path_factory.mktemp("demo")
    folder = example("layered", root / "layered")
    env = {"MANYFORGE_CACHE_DIR": str(root / "cache")}
    done = run(folder, *DEMO, env=env)
    return SimpleNamespace(folder=folder, env=env, done=done, files=files_in(folder / "wheelhouse"))


@pytest.fixture
def again(first, tmp_path):
    """A copy of the checkout with its wheelhouse, sharing the caches."""
    folder = shutil.copytree(first.folder, tmp_path / "layered", symlinks=True)
    return folder, lambda *flags, **how: run(folder, *flags, env=first.env, **how)


def test_it_gives_the_core_once_an_sdist_and_a_binding_for_each_python(first):
    assert statuses(first.folder) == dict.fromkeys(["common", "torch", *BINDINGS], "built")
    tags = sorted("-".join(name.split("-")[2:]) for name in first.files if name.endswith(".whl"))
    expected = [
        "py3-none",
        *(f"{python_tag(python)}-{python_tag(python)}" for python in USUAL_PYTHONS),
    ]
    assert tags == sorted(f"{tag}-manylinux_2_28_x86_64.whl" for tag in expected)
    assert sum(name.endswith(".tar.gz") for name in first.files) == 1
    assert sorted(first.done.stdout.split()) == sorted(f"wheelhouse/{name}" for name in first.files)
    logs = {path.stem for path in (first.folder / "wheelhouse/logs").iterdir()}
    assert logs == {"common", "torch", *BINDINGS}


def test_the_checkout_is_unchanged(first):
    assert git(first.folder, "status", "--porcelain", "--ignored") == "!! wheelhouse/"


def test_the_manifest_says_how_each_wheel_was_made_and_tried(first):
    common = jobs_of(first.folder)["common"]
    assert common["provenance"]["commit"] == git(first.folder, "rev-parse", "HEAD")
    assert common["provenance"]["tools"]["nvcc"].startswith("12.4.")
    assert "pip" in common["provenance"]["requirements"]
    assert {"environment", "build", "repair", "check", "validate"} <= set(common["steps"])
    assert common["reports"][0]["gpu_archs"] == ["8.0", "9.0"]
    assert [trial["status"] for trial in common["trials"]] == ["passed"] * len(USUAL_PYTHONS)


def test_each_wheel_suits_auditwheel_and_installs_with_pip_and_with_uv(first, engine, usual_image):
    lines = []
    with engine.sandbox(usual_image, name="test-install") as box:

        def shell(script, *arguments):
            lines.clear()
            status = box.run(["bash", "-ec", script, "-", *arguments], log=lines.append)
            assert status == 0, "\n".join(lines)

        wheels = {name: box.work / name for name in first.files if name.endswith(".whl")}
        for name, path in wheels.items():
            box.put(first.files[name], path)
        for path in wheels.values():
            shell('auditwheel show --json "$1" 2>/dev/null', str(path))
            shown = json.loads("".join(lines))
            assert int(shown["sym_tag"].split("_")[2]) <= 28
            assert all(
                name.startswith(("libcudart", "liblayered")) for name in shown["external_libs"]
            )
        script = """
            cd "$2"; "$3" venv -q --clear -p "$1" by-uv; "$3" venv -q --clear -p "$1" by-pip
            for env in by-uv by-pip; do "$3" pip install -p $env nvidia-cuda-runtime-cu12; done
            "$3" pip install -p by-uv --no-index --find-links . layered-demo-paddle
            "$1" -m pip --python by-pip/bin/python install --no-index -f . layered-demo-paddle
            for one in by-uv by-pip; do $one/bin/python -c "import layered_demo.paddle"; done
        """
        for python in USUAL_PYTHONS:
            shell(script, usual_image.pythons[python], str(box.work), usual_image.uv)


def test_a_run_with_nothing_changed_starts_no_container(first, again, docker_client):
    folder, rerun = again
    shutil.rmtree(folder / "wheelhouse")
    done = rerun(*DEMO, "--log-format", "json")
    assert set(statuses(folder).values()) == {"cached"}
    assert files_in(folder / "wheelhouse") == first.files
    events = [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]
    steps = {event["step"] for event in events if "step" in event}
    assert steps == {"image", "check", "queued", "validate"}
    assert "repair" in (folder / "wheelhouse/logs/common.txt").read_text()


def test_a_rebuild_gives_the_same_bytes(first, again):
    folder, rerun = again
    time.sleep(2)  # the resolution of times in a zip
    rerun("--no-jax", "--python", "3.8", "--rebuild", "--no-validate", "--output", "other")
    jobs = jobs_of(folder, "other")
    assert (
        jobs["common"]["compiles"]["compiled"] and jobs["common"]["rebuild_reason"] == "--rebuild"
    )
    rebuilt = files_in(folder / "other")
    assert len(rebuilt) == 3
    assert rebuilt == {name: first.files[name] for name in rebuilt}


def test_a_python_edit_reaches_the_wheel_without_a_compile(again):
    folder, rerun = again
    rerun("--only", "common", "--no-validate")
    with (folder / "layered_demo/__init__.py").open("a") as file:
        file.write("EDITED = True\n")
    rerun("--only", "common", "--no-validate")
    common = jobs_of(folder)["common"]
    assert (common["status"], common["rebuild_reason"]) == ("built", "changed: the source")
    assert common["compiles"]["cached"] and not common["compiles"]["compiled"]
    wheel = folder / "wheelhouse" / common["artifacts"][0]["file"]
    assert b"EDITED" in member(wheel, "layered_demo/__init__.py")


def test_a_stage_that_is_left_out_comes_from_the_wheelhouse(first, again):
    folder, rerun = again
    rerun("--no-common", "--only", "paddle_cp310,jax")
    jobs = statuses(folder)
    assert (jobs["paddle_cp310"], jobs["jax"], jobs["common"]) == ("cached", "built", "built")
    assert set(first.files) < set(files_in(folder / "wheelhouse"))


def test_a_missing_stage_stops_the_run_before_it_starts(again):
    folder, rerun = again
    done = rerun("--no-common", "--output", "empty", expect=2)
    assert "common" in done.stderr and "empty" in done.stderr
    assert not (folder / "empty").exists()


def test_the_shell_has_the_job_ready_to_build(first, again):
    from tests.helpers import manyforge

    folder, _ = again
    typed = (
        'python -c "import layered_demo"; echo "in $PWD for $CUDAARCHS"; manyforge-build; exit 7'
    )
    done = manyforge("shell", "paddle_cp39", cwd=folder, env=first.env, input=typed, expect=7)
    assert "in /project/layered_demo/paddle for 80-real;90-real" in done.stdout
    assert "cp39-cp39-manylinux_2_28_x86_64.whl" in done.stdout
    assert "Traceback" not in done.stderr
    assert "paddle_cp39" in manyforge("shell", "padle_cp39", cwd=folder, expect=2).stderr
