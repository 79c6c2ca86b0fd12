import hashlib
import io
import json
import tarfile

import pytest
from typer.testing import CliRunner

from manyforge.cli.app import make_app
from manyforge.errors import UnfitEnvironment, UsageError
from tests.project import kinds
from tests.validation.conftest import index, offline

__all__ = ["index", "offline"]
APP = make_app(("plan",))


def sdist(folder, version, files=None, top=None):
    files = files or kinds.torch_extension(f"torch=={version}")
    folder.mkdir(exist_ok=True)
    with tarfile.open(folder / f"my_lib-{version}.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top or f'my_lib-{version}'}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return folder / f"my_lib-{version}.tar.gz"


def planned_torch(*arguments):
    """Each release pins the torch of its own number, which tells them apart."""
    words = ["plan", *map(str, arguments), "--format", "json"]
    done = CliRunner().invoke(APP, words, catch_exceptions=False)
    return json.loads(done.stdout)["jobs"][0]["torch"]


def test_an_sdist_stands_in_place_of_a_folder(tmp_path):
    assert planned_torch(sdist(tmp_path, "2.6.0")) == "2.6.0"


def test_the_newest_release_that_fits_is_taken(offline):
    for version in ("2.6.0", "2.10.0", "2.11.0rc1"):
        sdist(offline.folder / "my-lib", version)
    assert planned_torch("--package", "My_Lib") == "2.10.0"
    assert planned_torch("--package", "my-lib<2.7") == "2.6.0"


def test_a_release_without_an_sdist_is_not_passed_over(offline):
    sdist(offline.folder / "my-lib", "2.6.0")
    (offline.folder / "my-lib/my_lib-3.0-py3-none-any.whl").touch()
    with pytest.raises(UsageError, match=r"3\.0 has no sdist") as caught:
        planned_torch("--package", "my-lib")
    assert '"my-lib==2.6.0"' in caught.value.next_step


def test_a_yanked_release_is_passed_over_and_a_wrong_hash_refused(offline):
    old, new = (sdist(offline.folder / "my-lib", version) for version in ("2.6.0", "2.7.0"))
    digest = hashlib.sha256(old.read_bytes()).hexdigest()
    links = f'<a href="{old.name}#sha256={digest}">{old.name}</a>'
    links += f'<a href="{new.name}#sha256={digest}" data-yanked="">{new.name}</a>'
    (offline.folder / "my-lib/index.html").write_text(links)
    assert planned_torch("--package", "my-lib") == "2.6.0"
    with pytest.raises(UnfitEnvironment, match="digest"):
        planned_torch("--package", "my-lib==2.7.0")


@pytest.mark.parametrize("name", ["my-lib", "my_lib-2.6.0.tar.gz"])
def test_a_mistyped_folder_fetches_nothing(offline, name):
    sdist(offline.folder / "my-lib", "2.6.0")
    with pytest.raises(UsageError, match="does not exist"):
        planned_torch(name)
    assert offline.asked == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--package", "other"], 'the index has no "other"'),
        (["--package", "./folder"], "is not a name"),
        (["folder", "--package", "my-lib"], "together with the project"),
        (["--package", "my-lib", "--ref", "main"], "together with --ref"),
    ],
)
def test_what_names_no_sdist_is_refused(offline, arguments, cause):
    with pytest.raises(UsageError, match=cause):
        planned_torch(*arguments)


def test_a_damaged_sdist_or_one_that_leaves_its_folder_is_refused(tmp_path):
    cut = sdist(tmp_path, "2.6.0")
    cut.write_bytes(cut.read_bytes()[:100])
    for file in (cut, sdist(tmp_path, "2.7.0", top="../outside")):
        with pytest.raises(UsageError, match=r"cannot be read|outside the target"):
            planned_torch(file)
