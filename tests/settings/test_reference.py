"""The schema and the manual stay in step with the model."""

import json
import re
import tomllib

import jsonschema
import pytest

from manyforge.accelerators.cuda.libraries import CUDA_LIBS
from manyforge.frameworks.torch_builds import newest_known
from manyforge.model.job import Selection
from manyforge.plan.placeholders import NAMES
from manyforge.plan.planner import plan_project
from manyforge.settings.cibuildwheel import carry_over
from manyforge.settings.model import Settings, key_of, schema_text
from tests.helpers import REPOSITORY, manyforge, write_files
from tests.plan.projects import PLAIN, X86

SCHEMA = (REPOSITORY / "manyforge/settings/schema.json").read_text()
HOW_TO = ("how-to/torch-extension", "how-to/layered-project", "how-to/arm")
PAGES = {
    name: (REPOSITORY / f"docs/{name}.md").read_text()
    for name in (
        "settings",
        "matrix",
        "from-cibuildwheel",
        "wheel-variants",
        "rocm-and-xpu",
        *HOW_TO,
    )
}
EXAMPLES = [
    block for page in PAGES.values() for block in re.findall(r"(?s)```toml\n(.*?)```", page)
]
OURS = [block for block in EXAMPLES if "[tool.cibuildwheel" not in block]


def test_the_shipped_schema_is_current():
    assert schema_text() == SCHEMA, "run: manyforge schema > manyforge/settings/schema.json"


@pytest.mark.slow
def test_the_command_prints_a_valid_schema_that_knows_the_keys():
    schema = json.loads(manyforge("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({"python": 3.9, "stage": {"a": {"exclude": {"cuda": "cpu"}}}})
    assert not validator.is_valid({"stage": {"a": {"pythn": "3.9"}}})
    assert not validator.is_valid({"build": "egg"})


def test_the_manual_has_a_row_for_each_key_and_no_other():
    section = PAGES["settings"].partition("\n## Keys\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| `([a-z-]+)` ", section)
    assert sorted(rows) == sorted(map(key_of, Settings.model_fields))


def test_the_manual_names_each_placeholder_and_library_and_the_newest_torch():
    names = [*(f"{{{name}}}" for name in NAMES), *CUDA_LIBS]
    assert [name for name in names if f"`{name}`" not in PAGES["settings"]] == []
    assert f"to {newest_known()}" in PAGES["matrix"]


@pytest.mark.parametrize("example", OURS, ids=range(len(OURS)))
def test_each_example_fits_the_schema_and_gives_a_plan(tmp_path, example):
    jsonschema.Draft202012Validator(json.loads(SCHEMA)).validate(tomllib.loads(example))
    folders = re.findall(r'(?m)^path = "(.*?)"', example)
    files = [*(f"{folder}/setup.py" for folder in folders), "mylib/__init__.py"]
    write_files(tmp_path, PLAIN | dict.fromkeys(files, "") | {"manyforge.toml": example})
    plan = plan_project(tmp_path, Selection(platform=() if "aarch64" in example else (X86,)))
    assert plan.jobs
    assert [notice for notice in plan.notices if "matches no cell" in notice] == []
    if stated := re.search(r"# (\d+) jobs", example):
        assert len(plan.jobs) == int(stated[1])


def test_the_cibuildwheel_example_becomes_what_the_manual_shows(tmp_path):
    place = next(index for index, block in enumerate(EXAMPLES) if block not in OURS)
    write_files(tmp_path, {"pyproject.toml": EXAMPLES[place]})
    assert carry_over(tmp_path, "").settings == tomllib.loads(EXAMPLES[place + 1])
