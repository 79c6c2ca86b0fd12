"""Builds that end with exit status 0, and have not made what the project means to ship."""

import zipfile

import pytest

from tests.run.projects import (
    CMAKE_CUDA,
    KERNEL,
    NATIVE,
    PURE,
    jobs_of,
    log_of,
    paste_advice,
    project,
    run,
    under,
)

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]

CELL = 'cuda = "12.4"\npython = "3.11"\n'
TOKEN = "made-up-Zq81xT0kenValue"
SETUP = """
    import os, subprocess
    from setuptools import Extension, setup
    {before}
    setup(name="tiny", version="1.0", py_modules=["slow"], ext_modules=[{extension}])
"""
# The ways in which scripts ask the compiler something, and a tool that only the build runs.
PROBES = """
    def works(*command): return subprocess.call(command) == 0
    assert not works("cc", "-c", "checks/has_numa.c", "-o", "probe.o")
    open("written.c", "w").write("#include <absent.h>")
    assert not works("cc", "-c", "written.c"); os.remove("written.c")
    open("/tmp/tmpk3x9_q2b.c", "w").write("#include <stdio.h>")
    assert works("cc", "-c", "/tmp/tmpk3x9_q2b.c", "-o", "probe.o")
    assert not works("cc", "-c", "tiny.c", "-fno-such-flag")
    assert works("cc", "-march=native", "generator.c", "table.c", "-o", "generator")
"""
COPIER = """
    import zipfile
    def build_wheel(folder, *_, **__):
        with zipfile.ZipFile(folder + "/got-1-py3-none-linux_x86_64.whl", "w") as wheel:
            wheel.write("/opt/manyforge/gcc/lib/libatomic.so.1", "got/libgot.so")
            wheel.writestr("got/__init__.py", "")
            info = "got-1.dist-info/"
            wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: got\\nVersion: 1")
            wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-linux_x86_64")
            wheel.writestr(info + "RECORD", "")
        return "got-1-py3-none-linux_x86_64.whl"
"""


def extension(arguments="", before="", **files):
    text = SETUP.format(before=before, extension=f'Extension("tiny", ["tiny.c"], {arguments})')
    return NATIVE | {"setup.py": text, "slow.py": ""} | files


STAGES = {
    "optional": extension("optional=True", **{"answer.h": "#include <zstd.h>\n#define ANSWER 1\n"}),
    "unlinked": extension("optional=True, libraries=['absent']"),
    "tuned": extension("extra_compile_args=['-march=native']"),
    "probing": extension(
        before=PROBES,
        **{
            "checks/has_numa.c": "#include <absent.h>\n",
            "generator.c": "int main() { return 0; }\n",
            "table.c": "int table;\n",
            "answer.h": '#ifndef __OPTIMIZE__\n#error "no -O"\n#endif\n#define ANSWER 42\n',
        },
    ),
    "undebugged": extension("extra_compile_args=['-O0']"),
    "dropped": {
        "pyproject.toml": '[project]\nname = "tiny"\nversion = "1.0"\n',
        "setup.py": "import setuptools; setuptools.setup(install_requires=['idna>=3'])",
        "tiny.py": "",
    },
    "outside": {name: text for name, text in CMAKE_CUDA.items() if name != "kernel.cu"}
    | {
        "CMakeLists.txt": CMAKE_CUDA["CMakeLists.txt"]
        .replace("DESTINATION .", "DESTINATION ${Python_SITEARCH}")
        .replace(" kernel.cu", "")
        .replace(" CUDA)", ")"),
    },
    "fetched": {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="b"\nbackend-path=["."]',
        "b.py": COPIER,
        "got.c": "",
    },
    "leaking": PURE,
}
EXTRA = {
    "probing": 'env = { CFLAGS = "-g0" }',
    "leaking": """pass-env = ["MY_TOKEN"]\nbefore-build = 'echo $MY_TOKEN >leaking/plain/a.py'""",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory, usual_image):
    files, settings = {"setup.py": ""}, ""
    for stage, its_files in STAGES.items():
        files |= under(stage, its_files)
        settings += f'[stage.{stage}]\npath = "{stage}"\nlocal-version = "{stage}"\n'
        settings += EXTRA.get(stage, "") + "\n"
    folder = project(tmp_path_factory.mktemp("checked"), files, settings, cell=CELL)
    cache = tmp_path_factory.mktemp("cache")
    run(
        folder,
        "--no-validate",
        expect=1,
        env={"MY_TOKEN": TOKEN, "MANYFORGE_CACHE_DIR": str(cache)},
    )
    return folder, cache, {job["stage"]: job for job in jobs_of(folder).values()}


def findings_of(job):
    return [finding for report in job["reports"] for finding in report["findings"]]


@pytest.mark.parametrize(
    ("stage", "check", "named"),
    [
        ("optional", "failed-compile", "zstd.h"),
        ("unlinked", "failed-compile", "-labsent"),
        ("tuned", "native-cpu", "tuned/tiny.c"),
        ("dropped", "dropped-metadata", "idna>=3"),
        ("outside", "installed-outside", "tiny.cpython-311"),
        ("fetched", "not-compiled", "got/libgot.so"),
    ],
)
def test_the_first_error_names_what_the_build_did(built, stage, check, named):
    job = built[2][stage]
    assert (job["status"], job["artifacts"]) == ("failed", [])
    first = job["failure"]["excerpt"].splitlines()[0]
    assert first.endswith(f"[{check}]") and named in first


def test_probes_and_the_builds_own_tools_raise_no_alarm_and_cflags_keep_the_optimisation(built):
    job = built[2]["probing"]
    assert (job["status"], findings_of(job)) == ("built", [])
    assert job["interventions"]["interpreter-flags"] == "CFLAGS"


def test_unoptimised_code_is_reported(built):
    (finding,) = findings_of(built[2]["undebugged"])
    assert (finding["check"], finding["severity"]) == ("unoptimised", "warning")


def test_a_wheel_with_a_secret_is_kept_nowhere(built):
    folder, cache, jobs = built
    job = jobs["leaking"]
    assert job["failure"]["excerpt"] == "plain/a.py: holds the value of MY_TOKEN [secrets]"
    assert job["artifacts"] == job["rejected"] == []
    kept = [path for top in (folder, cache) for path in top.rglob("*") if path.is_file()]
    wheels = [zipfile.ZipFile(path) for path in kept if zipfile.is_zipfile(path)]
    assert wheels and not any("plain/a.py" in wheel.namelist() for wheel in wheels)


@pytest.mark.parametrize(
    "stage",
    [
        "tuned",
        *(
            pytest.param(name, marks=pytest.mark.exhaustive)
            for name in ("dropped", "optional", "fetched")
        ),
    ],
)
def test_the_cure_works_when_pasted(tmp_path, stage):
    folder = project(tmp_path, STAGES[stage], cell=CELL)
    run(folder, "--no-validate", expect=1)
    paste_advice(folder, "wheel_cp311")
    run(folder, "--no-validate")
    assert "-march=native " not in log_of(folder)


RETRY = """
    import shutil, subprocess
    from setuptools import setup
    if shutil.which("nvidia-smi"):
        subprocess.check_call("nvidia-smi -L && nvcc -c recent.cu -arch=sm_90", shell=True)
    subprocess.check_call("nvcc -shared -Xcompiler=-fPIC -arch=sm_90 k.cu -o demo/libk.so".split())
    setup(name="demo", version="1", packages=["demo"], package_data={"": ["*.so"]})
"""


def test_a_second_try_that_leaves_out_a_source_is_not_taken(tmp_path):
    files = {"setup.py": RETRY, "k.cu": KERNEL, "recent.cu": "mistyped", "demo/__init__.py": ""}
    done = run(project(tmp_path, files), "--no-validate", expect=1)
    assert "recent.cu(1): error" in done.stderr
    assert "trying again without the pretended GPU" in log_of(tmp_path)


@pytest.mark.parametrize(
    ("ending", "limit"),
    [("sleep 600", "timeout = 20"), pytest.param("false", "", marks=pytest.mark.exhaustive)],
)
def test_the_objects_of_a_build_that_does_not_end_well_reach_the_shared_cache(
    tmp_path, docker_client, ending, limit
):
    settings = f"{limit}\nbefore-build = 'cc -O1 -c a.c; eval $ENDING'"
    folder = project(tmp_path / "project", PURE | {"a.c": f"int a; // {tmp_path}\n"}, settings)
    shared = ("--no-validate", "--cache-url", tmp_path / "shared")
    run(folder, *shared, "--env", f"ENDING={ending}", expect=1)
    volume = docker_client.volumes.create()
    try:
        run(folder, *shared, "--env", "ENDING=true", env={"MANYFORGE_OBJECTS_VOLUME": volume.name})
    finally:
        volume.remove()
    compiles = jobs_of(folder)["wheel_cp311"]["compiles"]
    assert (compiles["compiled"], compiles["cached"]) == (0, 1)
