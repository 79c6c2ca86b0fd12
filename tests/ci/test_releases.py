"""The release jobs, with real git and a script that stands in for `gh`."""

import os
import subprocess

import pytest

from manyforge.storage.open import open_storage
from manyforge.wheelhouse.handover import move_to_cache
from tests.ci.engines import GitHub
from tests.helpers import commit_all, manyforge, write_files
from tests.publish.helpers import Houses, Page, plain, wheel
from tests.storage.s3_server import serving

pytestmark = pytest.mark.slow

# As with immutable releases: only a draft takes files, and only a published release serves them.
GH = """\
#!/bin/bash
draft=$RELEASES/drafts/$TAG published=$RELEASES/download/$TAG file=${@: -1}
mkdir -p "$RELEASES"/{drafts,download}
case "$*" in
"release view --json isDraft"*) [ -d "$draft" ] && echo true || echo false ;;
"release view"*) ls "$draft" 2> /dev/null || ls "$published" ;;
"release create --draft"*) mkdir "$draft" ;;
"release create"*) mkdir "$published" ;;
"release upload"*)
  [[ -d $draft && ( $3 = --clobber || ! -e $draft/${file##*/} ) ]] || exit 1
  [ -z "$CUT_OFF" ] && cp "$file" "$draft" || { touch "$draft/${file##*/}"; exit 1; } ;;
"release edit --draft=false"*) mv "$draft" "$published" ;;
"release download"*) cat "$published/$4" ;;
*) exit 1 ;;
esac
"""


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Run one job of the workflow for a tag and a wheel; say whether it passed."""
    from werkzeug.exceptions import NotFound
    from werkzeug.middleware.shared_data import SharedDataMiddleware

    project = commit_all(write_files(tmp_path / "project", {"setup.py": ""}))
    manyforge("init", "--ci", "github", "--release-to=github", "--release-to=pypi", cwd=project)
    commit_all(project)
    git(tmp_path, "clone", "-q", "--bare", project, "origin")
    git(project, "remote", "add", "origin", f"file://{tmp_path}/origin")
    (write_files(tmp_path / "bin", {"gh": GH}) / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("RELEASES", str(tmp_path / "releases"))
    monkeypatch.setenv("GITHUB_REPOSITORY", "o/r")
    house = Houses(tmp_path)

    def run(job, tag, file, **variables):
        github = GitHub(project, tmp_path, TAG=tag, **variables)
        github.artifacts["wheelhouse"] = house(plain(file))
        if cache := variables.get("CACHE_URL"):
            move_to_cache(github.artifacts["wheelhouse"], open_storage(cache))
        return github.run(job)

    files = SharedDataMiddleware(NotFound(), {"/o/r/releases": str(tmp_path / "releases")})
    with serving(files) as address:
        monkeypatch.setenv("GITHUB_SERVER_URL", address)
        yield run


def test_each_tag_adds_its_files_to_a_release_and_its_links_to_one_index(released, tmp_path):
    assert released("release", "v1.0", wheel())
    assert released("release", "v2{$(x)}", wheel(version="2.0"))
    assert released("release", "v1.0", wheel())
    assert not released("release", "v1.0", wheel(filler=b"other bytes"))
    page = Page(git(tmp_path / "origin", "show", "gh-pages:whl/simple/demo/index.html"))
    assert [link["href"].partition("/download/")[2].partition("#")[0] for link in page.links] == [
        "v1.0/demo-1.0-py3-none-any.whl",
        "v2%7B%24%28x%29%7D/demo-2.0-py3-none-any.whl",
    ]
    assert (tmp_path / "releases/download/v1.0" / wheel()[0]).read_bytes() == wheel()[1]
    top = git(tmp_path / "origin", "ls-tree", "--name-only", "gh-pages")
    assert top.split() == [".nojekyll", "whl"]


def test_a_release_that_was_cut_off_stays_a_draft_until_a_rerun(released, tmp_path, monkeypatch):
    monkeypatch.setenv("CUT_OFF", "1")
    assert not released("release", "v1.0", wheel())
    assert not (tmp_path / "releases/download/v1.0").exists()
    monkeypatch.delenv("CUT_OFF")
    assert released("release", "v1.0", wheel(), CACHE_URL=str(tmp_path / "cache"))
    assert (tmp_path / "releases/download/v1.0" / wheel()[0]).read_bytes() == wheel()[1]


def test_a_labelled_wheel_stops_the_job_before_pypis(released):
    assert released("pypi-check", "v1.0", wheel())
    assert not released("pypi-check", "v1.0", wheel(version="1.0+cu124"))
