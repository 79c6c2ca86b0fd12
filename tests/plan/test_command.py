import json
import shlex

import pytest
import yaml
from typer.testing import CliRunner

from manyforge.cli.app import make_app
from tests.helpers import commit_all, git, manyforge, write_files
from tests.plan.projects import LAYERED, PLAIN, X86

APP = make_app(("plan",))


def output(project, *flags, env=None):
    arguments = ["plan", str(project), "--platform", X86, *flags]
    done = CliRunner().invoke(APP, arguments, env=env, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def listed(project, *flags, env=None):
    return json.loads(output(project, "--format", "json", *flags, env=env))


def test_the_table_lists_jobs_and_counts_what_is_left_out(tmp_path):
    write_files(tmp_path, PLAIN | {"manyforge.toml": "torch = '2.5.1'\ncuda = [12.4, 12.8]"})
    lines = output(tmp_path).splitlines()
    assert lines[1].split()[:5] == ["wheel_cp39_cu124", "wheel", "3.9", "12.4", "2.5.1"]
    assert "5 jobs" in lines
    assert "no known build for CUDA 12.8, only 11.8, 12.1, 12.4, cpu (6 cells)" in lines[-1]


def test_the_document_has_the_promised_fields_and_no_variables(tmp_path):
    write_files(tmp_path, LAYERED)
    document = listed(tmp_path, "--no-jax", "--only", "paddle_cp310", "--env", "TOKEN=sesame")
    assert document["format"] == 1
    promised = {"id": "paddle_cp310", "stage": "paddle", "platform": X86, "python": "3.10"}
    promised |= {"cuda": "12.8", "torch": None, "needs": ["common"]}
    assert promised.items() <= document["jobs"][1].items()
    assert [(left["stage"], left["reason"]) for left in document["left_out"]] == [
        ("jax", "skipped by a flag")
    ]
    assert "sesame" not in str(document)


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path):
    write_files(tmp_path, PLAIN | {"manyforge.toml": "cuda = 12.4"})
    variable = {"MANYFORGE_CUDA": "12.6"}
    assert listed(tmp_path)["jobs"][0]["cuda"] == "12.4"
    assert listed(tmp_path, env=variable)["jobs"][0]["cuda"] == "12.6"
    assert listed(tmp_path, "--cuda", "13.0", env=variable)["jobs"][0]["cuda"] == "13.0"


def test_a_ci_shard_gets_the_flags_that_give_its_jobs(tmp_path):
    write_files(tmp_path, LAYERED)
    flags = ("--no-jax", "--env", "A=b 'c'", "--runners", "2")
    variables = {"MANYFORGE_PYTHON": "3.9,3.11"}
    shards = json.loads(output(tmp_path, "--format", "github", *flags, env=variables))["include"]
    built = []
    for shard in shards:
        own = ("--only", shard["only"], "--skip", shard["skip"])
        assert "A=b 'c'" in shlex.split(shard["arguments"])
        built += listed(tmp_path, *shlex.split(shard["arguments"]), *own)["jobs"]
    whole = listed(tmp_path, *flags, env=variables)["jobs"]
    assert sorted(built, key=str) == sorted(whole, key=str)
    assert "--skip jax" in str(yaml.safe_load(output(tmp_path, "--format", "gitlab", *flags)))


@pytest.mark.slow
def test_a_ref_gives_the_layout_and_the_checkout_the_settings(tmp_path):
    commit_all(write_files(tmp_path, PLAIN | {"manyforge.toml": "python = 3.8"}))
    git(tmp_path, "tag", "v1")
    commit_all(write_files(tmp_path, LAYERED | {"manyforge.toml": "python = 3.9"}))
    assert [job["id"] for job in listed(tmp_path, "--ref", "v1")["jobs"]] == ["wheel_cp39"]


@pytest.mark.slow
def test_notices_and_errors_stay_off_standard_output(tmp_path):
    done = manyforge("plan", "--format", "json", cwd=write_files(tmp_path, PLAIN))
    assert len(json.loads(done.stdout)["jobs"]) == 5
    assert done.stderr.startswith("note: Found no settings")
    done = manyforge("plan", "--python", "2.7", cwd=tmp_path, expect=2)
    assert (done.stdout, '"2.7"' in done.stderr) == ("", True)
