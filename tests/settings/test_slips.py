"""Valid TOML that does not mean what was meant."""

import pytest

from tests.plan.projects import PLAIN, plan, refusal

PROJECT = '[project]\nname = "demo"\nversion = "1"\ndependencies = []\n'


@pytest.mark.parametrize("table", ["env", "config-settings", "stage.a.env"])
def test_a_setting_under_an_open_table_is_named(tmp_path, table):
    notices = plan(tmp_path, f'[{table}]\nPATH = "/x"\ntest = "pytest"').notices
    (notice,) = [line for line in notices if "stands under" in line]
    assert f'"test" stands under [{table}]' in notice


def test_one_that_cannot_be_a_variable_is_refused_for_its_place(tmp_path):
    assert '"gpu-archs" stands under [env]' in refusal(tmp_path, '[env]\ngpu-archs = ["9.0"]')
    assert "stand at the top" in refusal(tmp_path, '[manyforge]\ncuda = "12.4"')


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('cuda = "12.4"', '"cuda" stands under [project]; move it to [tool.manyforge]'),
        ('[tool.ruff]\ngpu-archs = ["9.0"]', '"gpu-archs" stands under [tool.ruff]'),
        ('[manyforge]\ncuda = "12.4"', "[manyforge] is not read"),
        ('[tool.many-forge]\ncuda = "12.4"', "[tool.many-forge] is not read"),
        ('[stage.core]\npath = "."', "manyforge's table is [tool.manyforge.stage]"),
        ('[build-system]\ndependencies = ["numpy"]', '"dependencies" stands under [build-system]'),
        ("[project.optional-dependencies]\ndependencies = []", "as an extra"),
        ('[project.optional-dependencies]\ncuda = []\n[tool.manyforge]\ncuda = "12.4"', None),
    ],
)
def test_a_key_under_the_wrong_table_of_pyproject_is_named(tmp_path, text, said):
    notices = plan(tmp_path, files=PLAIN | {"pyproject.toml": PROJECT + text}).notices
    found = [line for line in notices if line.startswith("In ")]
    assert [said in line for line in found] == ([True] if said else [])


@pytest.mark.parametrize(
    "line",
    ['requires = "setuptools"', "requires = [1]", 'backend-path = "."', "build-backend = []"],
)
def test_a_build_system_of_the_wrong_shape_is_refused_by_its_key(tmp_path, line):
    files = PLAIN | {"pyproject.toml": f"[build-system]\n{line}"}
    assert f"[build-system] {line.split()[0]} is not" in refusal(tmp_path, files=files)
