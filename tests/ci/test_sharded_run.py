import shutil

import pytest

from manyforge.client_files import cache_folder
from manyforge.reports.manifest import read_manifest
from tests.ci.engines import GitHub, GitLab
from tests.helpers import REPOSITORY, commit_all, manyforge
from tests.wheelhouse.helpers import files_in

pytestmark = pytest.mark.docker


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The layered example on two Pythons, in a subfolder, with both workflows."""
    top = tmp_path_factory.mktemp("repository")
    project = shutil.copytree(REPOSITORY / "examples/layered", top / "my project")
    settings = project / "manyforge.toml"
    settings.write_text('python = ["3.10", "3.11"]\n' + settings.read_text())
    commit_all(top)
    for kind in ("github", "gitlab"):
        manyforge("init", project, "--ci", kind)
    return commit_all(top, "Add workflows")


@pytest.fixture(scope="module")
def one_run(repository, tmp_path_factory):
    output = tmp_path_factory.mktemp("one run")
    manyforge("run", repository / "my project", "--output", output, "--no-validate")
    assert len(files_in(output)) == 5
    return files_in(output)


@pytest.fixture(autouse=True)
def only_building(monkeypatch):
    monkeypatch.setenv("MANYFORGE_NO_VALIDATE", "1")
    monkeypatch.setenv("MANYFORGE_CACHE_READ_ONLY", "1")  # or each shard would save its images


def published(index):
    return {name.rpartition("/")[2]: data for name, data in files_in(index).items()}


def test_githubs_shards_give_the_bytes_of_one_run(repository, one_run, tmp_path):
    github = GitHub(repository, tmp_path, PUBLISH_TO=tmp_path / "index", CACHE_URL=tmp_path / "c")
    assert github.run("plan")
    for wave, entry in github.shards():
        assert github.run(wave, entry)
    assert github.run("merge")
    wheelhouse = github.artifacts["wheelhouse"]
    assert not any(files_in(path) for path in github.artifacts.values() if path.is_dir())
    jobs = read_manifest(wheelhouse).jobs
    assert {job.status for job in jobs} == {"built"}
    assert {log.stem for log in (wheelhouse / "logs").iterdir()} == {job.id for job in jobs}
    assert github.run("publish")
    assert published(tmp_path / "index") == one_run

    del github.artifacts["shard-final-paddle"]
    assert not github.run("merge")
    assert not github.run("publish")


@pytest.mark.exhaustive
@pytest.mark.parametrize("has_cache", [False, True])
def test_gitlabs_shards_publish_the_bytes_of_one_run(repository, one_run, tmp_path, has_cache):
    variables = {"CACHE_URL": str(tmp_path / "cache"), "ARTIFACT_MB": "1"} if has_cache else {}
    # These runners have the store of that run, so they only show that the commands fit together.
    store = str(cache_folder())
    gitlab = GitLab(
        repository,
        tmp_path,
        PUBLISH_TO=str(tmp_path / "index"),
        MANYFORGE_CACHE_DIR=store,
        CI_COMMIT_TAG="v1",
        **variables,
    )
    for job in gitlab.jobs():
        assert gitlab.run(job), job
    assert published(tmp_path / "index") == one_run
    in_artifacts = {name for _, _, folder in gitlab.artifacts for name in published(folder)}
    assert in_artifacts == (set() if has_cache else set(one_run))
