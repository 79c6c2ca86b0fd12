"""Saving, loading, listing and pruning, on small images that stand in for real ones."""

import json
import secrets
import shutil
from contextlib import closing

import pytest

from manyforge.engines.docker.engine import DockerEngine
from manyforge.errors import UsageError
from manyforge.images import layer_plan
from manyforge.images.archives import TarEntry, tar_of
from manyforge.images.description import DESCRIPTION_LABEL
from manyforge.images.layer_plan import plan_layers
from manyforge.images.maker import ImageMaker
from manyforge.images.prune import prune
from manyforge.images.remotes import Remotes
from manyforge.model.image import ImageSpec
from tests.helpers import manyforge

pytestmark = pytest.mark.docker

SPEC = ImageSpec(kind="runtime")
DESCRIPTION = {"format": 1, "name": "", "id": "", "tool_python": "/p", "pythons": {"3.9": "/q"}}


@pytest.fixture
def small_images(daemon, own_images, monkeypatch):
    """One layer, and two images on it. The first has the name of the image for `SPEC`."""
    token, api = secrets.token_hex(8), daemon.api
    monkeypatch.setattr(layer_plan, "recipe_text", lambda _name: token.encode())
    root = tar_of([TarEntry("shared", secrets.token_bytes(100_000))])
    layer = own_images.load(f"manyforge-layer:{token}", root)
    names = [plan_layers(SPEC).name, f"manyforge-build:test-{token}"]
    for name in names:
        container = api.create_container(layer, ["unused"])
        api.put_archive(container, "/", tar_of([TarEntry("own", name.encode())]))
        labels = {DESCRIPTION_LABEL: json.dumps(DESCRIPTION)}
        api.commit(container, *name.split(":"), conf={"Labels": labels})
        api.remove_container(container)
    own_images.extend(names)
    return layer, *names


def forget(daemon, *names):
    prune(daemon.api, patterns=names)
    assert not any(daemon.api.images(name) for name in names)


@pytest.mark.parametrize("place", ["registry", "cache_url"])
def test_a_saved_image_comes_back_the_same_without_being_made(
    daemon, small_images, registry, tmp_path, place
):
    _, name, other = small_images
    remote = {place: {"registry": f"{registry.address}/team", "cache_url": str(tmp_path)}[place]}
    saved = ImageMaker(daemon).image(SPEC, pytest.fail)
    ImageMaker(daemon, **remote).save(name, print)
    ImageMaker(daemon, **remote).save(name, pytest.fail)
    forget(daemon, name, other)
    assert ImageMaker(daemon, **remote, cache_read_only=True).image(SPEC, print) == saved
    assert daemon.api.inspect_image(name)["RepoTags"] == [name]


def test_the_cache_holds_a_shared_layer_once(daemon, small_images, tmp_path):
    for name in small_images[1:]:
        ImageMaker(daemon, cache_url=str(tmp_path)).save(name, print)
    assert len([path for path in tmp_path.rglob("*.gz") if path.stat().st_size > 50_000]) == 1


def test_a_read_only_cache_gets_nothing(daemon, small_images, tmp_path):
    ImageMaker(daemon, cache_url=str(tmp_path), cache_read_only=True).save(small_images[1], print)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("damage", ["cut", "missing", "index"])
def test_a_damaged_saved_image_is_reported_and_never_loaded(daemon, small_images, tmp_path, damage):
    _, name, other = small_images
    notes = []
    remotes = Remotes(daemon, cache_url=str(tmp_path), prefix=None, notify=notes.append)
    remotes.save(name, log=print)
    forget(daemon, name, other)
    blob = max(tmp_path.rglob("*.gz"), key=lambda path: path.stat().st_size)
    if damage == "missing":
        blob.unlink()
    else:
        path = blob if damage == "cut" else next(tmp_path.rglob("*.json"))
        path.write_bytes(path.read_bytes()[:-50])
    assert not remotes.load(name, arch=daemon.arch, log=print)
    assert "damaged" in notes[0]
    assert daemon.api.images(name) == []


@pytest.mark.parametrize("content", [None, b"cut"])
def test_a_damaged_saved_image_is_saved_again(daemon, small_images, tmp_path, content):
    _, name, other = small_images
    remotes = Remotes(daemon, cache_url=str(tmp_path), prefix=None, notify=print)
    remotes.save(name, log=print)
    blob = max(tmp_path.rglob("*.gz"), key=lambda path: path.stat().st_size)
    blob.unlink()
    if content:
        blob.write_bytes(content)
    assert not remotes.load(name, arch=daemon.arch, log=print)
    remotes.save(name, log=print)
    forget(daemon, name, other)
    next_run = Remotes(daemon, cache_url=str(tmp_path), prefix=None, notify=pytest.fail)
    assert next_run.load(name, arch=daemon.arch, log=print)


def test_a_run_saves_the_images_that_it_uses_and_goes_on_if_it_cannot(small_images, tmp_path):
    with closing(DockerEngine(notify=pytest.fail, cache_url=str(tmp_path))) as engine:
        image = engine.image(SPEC, print)
    (index,) = tmp_path.rglob("*.json")
    index.unlink()
    shutil.rmtree(index.with_name("blobs"))
    index.with_name("blobs").write_text("in the way")
    notes = []
    with closing(DockerEngine(notify=notes.append, cache_url=str(tmp_path))) as engine:
        assert engine.image(SPEC, print) == engine.image(SPEC, print) == image
    assert len(notes) == 1 and "was not saved" in notes[0]


def test_an_image_that_the_registry_lacks_is_no_fault(daemon, registry):
    remotes = Remotes(daemon, cache_url=None, prefix=registry.address, notify=pytest.fail)
    assert not remotes.load("manyforge-build:absent", arch=daemon.arch, log=print)


def test_a_registry_written_as_a_url_is_refused(daemon):
    with pytest.raises(UsageError, match=r"'https://r\.invalid/x'"):
        ImageMaker(daemon, registry="https://r.invalid/x")


def test_a_layer_goes_with_the_last_image_on_it(daemon, small_images):
    layer, one, other = small_images
    assert manyforge("image", "prune", one).stdout == f"removed {one}\n"
    assert daemon.api.images(layer) and daemon.api.images(other)
    forget(daemon, other)
    assert daemon.api.images(layer) == []


def test_images_used_lately_or_by_a_container_are_kept(daemon, small_images):
    layer, one, _ = small_images
    assert prune(daemon.api, older_than=3600, patterns=[one]).removed == ()
    container = daemon.api.create_container(one, ["unused"])
    try:
        assert prune(daemon.api, patterns=[one]).in_use == (one,)
    finally:
        daemon.api.remove_container(container)
    assert daemon.api.images(one) and daemon.api.images(layer)


def test_the_list_has_finished_images_and_no_layers(small_images):
    layer, one, _ = small_images
    listed = json.loads(manyforge("image", "list", "--format", "json").stdout)["images"]
    assert [row["pythons"] for row in listed if row["name"] in (layer, one)] == [["3.9"]]
    assert one in manyforge("image", "list").stdout
