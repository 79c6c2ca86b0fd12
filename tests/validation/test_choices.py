"""What is decided before any environment is made."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from manyforge.cli.app import make_app
from manyforge.engines.local import LocalEngine
from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.model.job import Tests as Trying
from manyforge.validation.job import runtime_images, validate_wheels
from manyforge.validation.local_wheel import read_wheel
from manyforge.validation.runtime import runtime_of, undeclared_requirements
from manyforge.validation.session import Overrides
from manyforge.validation.subjects import FileToValidate, inferred_spec, subjects_of
from manyforge.validation.targets import parse_index_url, parse_requirement_set
from tests.helpers import make_job
from tests.validation.making import library, linking, wheel


@pytest.mark.parametrize(
    ("tag", "headers", "served"),
    [
        ("py3-none", [], ["3.8", "3.10", "3.14", "3.14t"]),
        ("py3-none", ["Requires-Python: >=3.10.2,<3.14"], ["3.10"]),
        ("cp310-abi3", [], ["3.10", "3.14"]),
        ("cp38-cp38", [], ["3.8"]),
        ("cp314-cp314t", [], ["3.14t"]),
    ],
)
def test_a_wheel_serves_the_pythons_that_its_tag_allows(tmp_path, tag, headers, served):
    made = read_wheel(wheel(tmp_path, tag=f"{tag}-manylinux_2_28_x86_64", headers=headers))
    assert list(filter(made.serves, ["3.8", "3.10", "3.14", "3.14t"])) == served


def test_a_wheel_for_python_3_7_has_its_own_abi_tag(tmp_path):
    assert read_wheel(wheel(tmp_path, tag="cp37-cp37m-manylinux_2_28_x86_64")).serves("3.7")


def test_what_users_import_is_imported_and_strays_are_not(tmp_path):
    wanted = ["a/__init__.py", "space/b/__init__.py", "c.py", "demo-1.0.data/purelib/d.py"]
    strays = ["a/x/__init__.py", "tests/__init__.py", "setup.py", "tools/train.py", "_hook.py"]
    made = read_wheel(wheel(tmp_path, dict.fromkeys(wanted + strays, "")))
    assert list(made.modules()) == ["a", "c", "d", "space.b"]


@pytest.mark.parametrize(
    ("links", "options", "cuda", "runtime"),
    [
        (["libcudart.so.13"], {}, "13.0", "system"),
        (["libcudart.so.12"], {"requires": ["nvidia-cuda-runtime-cu12"]}, "12.8", "pip"),
        (["libcudart.so.12"], {"requires": ["nvidia-ml-py"]}, "12.8", "system"),
        (["libc10.so"], {"version": "1.0+pt25cu124"}, "12.4", "torch"),
        (["libc10.so"], {"version": "1.0+pt25cpu"}, "cpu", "torch"),
    ],
)
def test_a_loose_wheel_tells_its_cuda_and_where_it_comes_from(
    tmp_path, links, options, cuda, runtime
):
    spec = inferred_spec(read_wheel(linking(tmp_path, *links, **options)), ())
    assert (spec.cell.accelerator.version, spec.runtime.cuda_runtime) == (cuda, runtime)


def test_a_library_is_loaded_after_those_that_link_it(tmp_path):
    files = {
        "libtop.so": library("libtop.so", links=["libmiddle.so.1"]),
        "libmiddle.so": library("libmiddle.so.1", links=["libdeep.so"]),
        "libdeep.so": library("libdeep.so"),
    }
    assert {
        library.path: library.users for library in read_wheel(wheel(tmp_path, files)).libraries()
    } == {
        "libdeep.so": ["libtop.so", "libmiddle.so"],
        "libmiddle.so": ["libtop.so"],
        "libtop.so": [],
    }


def test_a_wheel_for_another_processor_gets_its_own_siblings_and_the_pure_ones(tmp_path):
    arm = "py3-none-manylinux_2_28_aarch64"
    demo = wheel(tmp_path, tag=arm, requires=["core", "pure"])
    wanted = [
        wheel(tmp_path, name="core", tag=arm),
        wheel(tmp_path, name="pure", tag="py3-none-any"),
    ]
    subject, *_ = subjects_of([demo, wheel(tmp_path, name="core"), *wanted])
    assert subject.spec.cell.platform.arch == "aarch64"
    assert [file for _, files in subject.needed for file in files] == wanted


def test_a_library_that_is_excluded_by_its_path_is_left_to_users(tmp_path):
    job = make_job(repair_exclude=("/opt/mpi/lib/libmpi*",))
    runtime = runtime_of(
        job.validation, [read_wheel(linking(tmp_path, "libmpi.so.40", "libodd.so"))], []
    )
    assert (runtime.system_libraries, runtime.unexplained) == (("libmpi.so.40",), ("libodd.so",))


def test_each_stage_gets_cuda_as_its_own_setting_says(tmp_path):
    core = make_job("core", cuda_libs=("cudnn=8", "cufft-headers", "profiler-api"))
    binding = make_job("torch", cuda_runtime="torch", cuda_libs=("cusparse",))
    core_wheel = linking(tmp_path / "a", "libcudart.so.12", "libcuda.so.1", "libatomic.so.1")
    binding_wheel = linking(tmp_path / "b", "libcublas.so.12", "libc10.so")
    runtime = runtime_of(
        binding.validation,
        [read_wheel(binding_wheel)],
        [(core.validation.runtime, [read_wheel(core_wheel)])],
    )
    assert runtime.image.libraries == ("libatomic.so.1", "libcudart.so.12")
    assert runtime.image.cuda_libs == ("cudnn=8",)
    assert runtime.system_libraries == ("libcuda.so.1", "libcudart.so.12", "cudnn=8")


def test_the_image_made_ahead_is_the_one_that_a_usual_wheel_needs(tmp_path):
    made = read_wheel(linking(tmp_path, "libcudart.so.12", "libcuda.so.1", "libm.so.6"))
    assert runtime_images(make_job(), []) == [runtime_of(make_job().validation, [made], []).image]
    assert runtime_images(make_job(build="sdist"), []) == []


def test_paddle_gets_what_it_needs_without_declaring_it(tmp_path):
    spec, made = make_job(frameworks=("paddle",)).validation, [read_wheel(wheel(tmp_path))]
    assert (runtime_of(spec, made, []).image.packages, [*undeclared_requirements(spec, made)]) == (
        (),
        [],
    )
    made = [read_wheel(wheel(tmp_path, requires=["paddlepaddle-gpu"]))]
    assert runtime_of(spec, made, []).image.packages == ("libgomp",)
    assert list(undeclared_requirements(spec, made)) == ["setuptools"]


def test_flags_are_stronger_than_settings_but_not_than_a_manifests_facts(tmp_path):
    flags = Overrides(cuda="13.0", cuda_libs=("cudnn",), test="b", test_with=(("numpy",),))
    job = make_job(cuda_libs=("nvrtc",), tests=Trying(command="a", requires=("pytest",)))
    loose = flags.applied(FileToValidate(file=tmp_path, spec=job.validation)).spec
    assert (loose.runtime.toolkit.version, loose.runtime.cuda_libs) == ("13.0", ("nvrtc", "cudnn"))
    assert loose.tests == Trying(command="b", requires=("pytest",), with_sets=(("numpy",),))
    assert (
        flags.applied(
            FileToValidate(file=tmp_path, spec=job.validation, recorded=True)
        ).spec.cell.accelerator.version
        == "12.4"
    )


def test_a_required_gpu_fails_where_there_is_none(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalEngine, "has_gpu", lambda self: False)
    options = {"name": "a", "needed": [], "source": None, "gpu": "require", "log": print}
    with pytest.raises(UnfitEnvironment, match="this machine has none"):
        validate_wheels(LocalEngine(), make_job().validation, [wheel(tmp_path)], **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("numpy>=1.26,<2", ("numpy>=1.26,<2",)),
        ("numpy < 2 scipy, jax[cuda,cpu]", ("numpy < 2", "scipy", "jax[cuda,cpu]")),
        ("numpy; python_version > '3.8'", ("numpy; python_version > '3.8'",)),
    ],
)
def test_a_flag_holds_a_set_of_requirements(text, expected):
    assert parse_requirement_set(text, "--test-with") == expected


@given(st.text() | st.text().map("http://{}".format))
def test_any_text_is_an_index_url_or_a_usage_error(text):
    try:
        assert parse_index_url(text, "--index-url", in_containers=True) == text
    except UsageError as error:
        assert "--index-url" in error.cause


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "there is no file or folder 'wheelhouse'"),
        (["wheelhous"], "there is no file or folder 'wheelhous'"),
        (["gone.whl", "--index-url", "http://127.0.0.1/"], "no file or folder 'gone.whl'"),
        (["empty"], "'empty' is neither a wheel nor a folder that holds one"),
        (["dist", "demo==1"], "'demo==1' is a requirement"),
        (["dist", "--python", "three"], "three"),
        (["dist", "--max-size", "big"], "big"),
        (["dist", "--test-with", "--pre"], "'--pre' is not a list of requirements"),
        (["dist", "--system-site-packages"], "no container sees"),
        (["demo==1", "--index-url", "dist"], "a folder of this machine"),
        (["dist", "--project", "nowhere"], "nowhere"),
    ],
)
def test_wrong_arguments_are_refused_before_any_work(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    wheel(tmp_path / "dist")
    (tmp_path / "empty").mkdir()
    error = CliRunner().invoke(make_app(("validate",)), ["validate", *arguments]).exception
    assert isinstance(error, UsageError)
    assert said in error.cause


@pytest.mark.parametrize(
    ("soname", "requires", "packages"),
    [
        ("libibverbs.so.1", [], ("rdma-core",)),
        ("libmpi.so.40", [], ("openmpi",)),
        ("libmpi.so.12", [], ("mpich",)),
        ("libucp.so.0", ["libucx-cu12"], ()),
    ],
)
def test_a_host_of_plugins_is_supplied_and_listed_for_users(tmp_path, soname, requires, packages):
    wheels = [read_wheel(linking(tmp_path, soname, requires=requires))]
    runtime = runtime_of(make_job().validation, wheels, ())
    assert runtime.image.packages == packages
    assert runtime.system_libraries == (soname,) * len(packages)


def test_an_excluded_library_of_cuda_comes_from_the_system_unless_it_is_required(tmp_path):
    spec = make_job(cuda_runtime="pip", repair_exclude=("libcublas*",)).validation
    for requires, supplied in (([], ("libcublas.so.12",)), (["nvidia-cublas-cu12"], ())):
        wheels = [read_wheel(linking(tmp_path, "libcublas.so.12", requires=requires))]
        assert runtime_of(spec, wheels, ()).image.libraries == supplied
