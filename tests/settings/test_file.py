import codecs
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.errors import UsageError
from manyforge.model.job import Selection
from manyforge.settings.file import validate
from manyforge.settings.model import Settings, key_of
from tests.helpers import write_files
from tests.plan.projects import LAYERED, PLAIN, X86, first_job, flat_plan, plan, refusal

CLEAN = """\
# café
python = ["3.10"]
torch = ["2.10"]
cuda = ["12.8"]
gpu-archs = ["8.0", "9.0"]
before-build = '''
echo one
echo two'''

[stage.torch]
cuda-libs = ["cudnn=9"]
config-settings = { "cmake.define.FAST" = "true" }
"""
RESPELT = [
    ('["3.10"]', "[3.10]"),
    ('["3.10"]', "3.10"),
    ('["3.10"]', '"cp310"'),
    ('["3.10"]', '["3.10.4", "CP310"]'),
    ('["3.10"]', '"Python 3.10"'),
    ('["12.8"]', '"CUDA 12.8"'),
    ('["2.10"]', "2.10"),
    ('["12.8"]', "12.8"),
    ('["12.8"]', '"cu128"'),
    ('["12.8"]', '"12.8.1"'),
    ('["8.0", "9.0"]', "[80, 90]"),
    ('["8.0", "9.0"]', '["sm_80", 9.0]'),
    ('["8.0", "9.0"]', '"8.0;9.0"'),
    ('["8.0", "9.0"]', '"8.0, 9.0"'),
    ("gpu-archs", "gpu_archs"),
    ("gpu-archs", "GPU-Archs"),
    ("stage.torch", "Stage.PyTorch"),
    ('["cudnn=9"]', '"cuDNN == 9"'),
    ('["cudnn=9"]', '"cudart, cudnn=9"'),
    ('"cmake.define.FAST" = "true"', "cmake.define.FAST = true"),
    ("\n", "\r\n"),
    ("\n", "\r"),
]


@pytest.mark.parametrize(("old", "new"), RESPELT)
def test_other_spellings_give_the_same_plan(tmp_path, old, new):
    assert old in CLEAN
    other, clean = plan(tmp_path, CLEAN.replace(old, new).encode()), plan(tmp_path, CLEAN)
    for job in (*other.jobs, *clean.jobs):
        del job.settings_digest, job.whole  # a library that is always there still counts as said
    assert other == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_other_encodings_give_the_same_plan(tmp_path, encoding):
    assert plan(tmp_path, CLEAN.encode(encoding)) == plan(tmp_path, CLEAN)


def test_unquoted_versions_keep_their_last_zero(tmp_path):
    job = first_job(tmp_path, "python = 3.10\ntorch = 2.10\nenv = { LEVEL = 1.10 }")
    assert (job.python, job.torch, job.env) == ("3.10", "2.10", {"LEVEL": "1.10"})


@pytest.mark.parametrize("extras", ["['cuda', 'python', 'test']", "'cuda python test'"])
def test_a_name_such_as_cuda_is_not_joined_to_the_next(tmp_path, extras):
    job = first_job(tmp_path, f"test-extras = {extras}\npass-env = ['PYTHON', 'TOKEN']")
    assert (job.tests.extras, job.pass_env) == (("cuda", "python", "test"), ("PYTHON", "TOKEN"))


def test_a_folder_may_have_spaces_and_accents_and_be_a_link(tmp_path):
    expected = plan(tmp_path / "mön projet", files=LAYERED)
    (tmp_path / "link").symlink_to("mön projet")
    assert flat_plan(tmp_path / "link", Selection(platform=(X86,))) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[tool.manyforge]\npython = '3.9'"},
        {"pyproject.toml": codecs.BOM_UTF8 + b"[tool.Manyforge]\r\npython = '3.9'"},
        {"manyforge.toml": "[tool.manyforge]\npython = '3.9'"},
        {"ManyForge.TOML": "python = '3.9'"},
    ],
)
def test_settings_are_found_in_each_place(tmp_path, files):
    assert [job.id for job in plan(tmp_path, files=PLAIN | files).jobs] == ["wheel_cp39"]


def test_the_own_file_wins_over_pyproject_and_says_so(tmp_path):
    files = PLAIN | {"pyproject.toml": "[tool.manyforge]\npython = '3.9'"}
    made = plan(tmp_path, "python = '3.11'", files)
    assert [job.id for job in made.jobs] == ["wheel_cp311"]
    assert "pyproject.toml are not used" in made.notices[0]


def test_a_named_settings_file_takes_the_place_of_the_projects_own(tmp_path):
    write_files(tmp_path, PLAIN | {"manyforge.toml": "broken", "other.toml": "cuda=12.4"})
    job = flat_plan(tmp_path, Selection(), config=tmp_path / "other.toml").jobs[0]
    assert job.cuda == "12.4"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('gpu-arch = "9.0"', 'unknown key "gpu-arch"; did you mean "gpu-archs"?'),
        (
            "[stage.a]\ntest-command = 'x'",
            'stage.a: unknown key "test-command"; did you mean "test"',
        ),
        ("gpu-archs = 90\ngpu_archs = 80", "are the same key"),
        ("[stage.torch]\n[stage.pytorch]", "name the same stage"),
        ("[[stage]]\npath = '.'", "[stage.core]"),
        ("[stage.'../up']", '"../up" cannot name a stage'),
        ("python = []", "python: is empty"),
        ("python = true", "expected text in quotes, not true"),
        ("python = 2024-01-01", "not 2024-01-01"),
        ("cuda = 12", '"12" is not a CUDA version with its minor number'),
        ("torch = 2.5.1", "put text in quotes"),
        ("cuda = “12.4”", "curly quotes"),
        ("test-sdist = True", "lower case"),
        ("cuda = 12.4\ncuda = 12.8\n", "only once"),
        ("test = 'café'".encode("cp1252"), "line 1: not UTF-8"),
        ("python = " + "[" * 5000, "nested too deeply"),
        ("build = 'whl'", 'did you mean "wheel"?'),
        ("cuda-libs = 'cublass'", 'did you mean "cublas"?'),
        ("cuda-libs = 'cudnn=new'", '"cudnn=new" must give its version'),
        ("packages = '--channel=x'", '"--channel=x" is not a conda-forge package'),
        ("requires = '-r more.txt'", '"-r more.txt" is not one requirement'),
        ("env = { 'A B' = '1' }", '"A B" cannot name a variable'),
        ('env = { A = "\\u0000" }', "NUL"),
        ("image = 'a b'", '"a b" is not an image name'),
        ("timeout = 0", "more than zero"),
        ("gcc = 'clang'", '"clang" is not a GCC version'),
        ("path = '../other'", '"../other" must be a relative path that stays inside'),
        ("include = '/etc'", '"/etc" must be a relative path'),
        ("version-file = 'a/../../b'", '"a/../../b" must be a relative path'),
        ("exclude = [{}]", "exclude[1]: is empty"),
        ("exclude = ['3.9']", 'exclude[1]: expected a table of keys, not "3.9"'),
        ("[[override]]\ngcc = 12", "override[1].when: is missing"),
        ("[[override]]\nwhen = { cuda = 'cpu' }\npython = 3.9", '"python" cannot be set in this'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faulty_settings_are_refused_with_file_and_cause(tmp_path, settings, expected):
    message = refusal(tmp_path, settings)
    assert expected in message
    assert "manyforge.toml" in message


def test_all_faulty_values_are_reported_together(tmp_path):
    message = refusal(tmp_path, "python = 2.7\n[stage.a]\ncuda = 'x'")
    assert 'python: "2.7"' in message
    assert 'stage.a.cuda: "x"' in message


def test_a_password_in_a_faulty_line_is_not_shown(tmp_path):
    url = "https://me:sesame@host/"
    for line in (f"torch-index = {url}", f"torch-index = '{url[8:]}'", f"requires = '{url}'"):
        assert "sesame" not in refusal(tmp_path, line)


def test_a_file_over_the_limit_is_refused(tmp_path):
    assert plan(tmp_path, "#" * 1_000_000).jobs
    assert "1 MB" in refusal(tmp_path, "#" * 1_000_001)


def test_a_missing_project_or_config_is_refused(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        flat_plan(tmp_path / "nowhere", Selection())
    with pytest.raises(UsageError, match=r"cannot read .*other\.toml"):
        flat_plan(tmp_path, Selection(), config=tmp_path / "other.toml")
    assert "no pyproject.toml or setup.py" in refusal(tmp_path, files={})


@pytest.mark.slow
def test_ignored_checks_must_exist(tmp_path):
    from manyforge.checks.run import CHECK_NAMES

    name = sorted(CHECK_NAMES)[0]
    assert first_job(tmp_path, f"ignore-checks = '{name.upper()}'").ignore_checks == (name,)
    assert f'did you mean "{name}"' in refusal(tmp_path, f"ignore-checks = '{name}x'")


KEYS = st.sampled_from([key_of(name) for name in Settings.model_fields if name != "ignore_checks"])
ANYTHING = st.recursive(
    st.booleans() | st.integers() | st.sampled_from(["", "3.10", "{", "a=1", "é"]) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.slow
@given(ANYTHING)
def test_any_value_under_any_key_is_read_or_refused_plainly(value):
    for name in Settings.model_fields.keys() - {"ignore_checks"}:
        with suppress(UsageError):
            assert validate({name: value}, "here").model_fields_set == {name}
