"""Making an image beside other threads and runs, and stopping."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from manyforge.daemon.labels import owner_labels
from manyforge.errors import Cancelled, UnfitEnvironment
from manyforge.images import layer_builder, layer_plan
from manyforge.images.layer_plan import plan_layers
from manyforge.images.maker import ImageMaker
from manyforge.model.image import ImageSpec

pytestmark = pytest.mark.docker

SPEC = ImageSpec(kind="runtime")


@pytest.fixture
def ending_with(engine, monkeypatch, own_images):
    """Adds a line to the last recipe, which gives an image that nobody has made."""
    engine.image(SPEC, print)
    original = layer_plan.recipe_text

    def add(line):
        added = f"{line} # {secrets.token_hex()}\n".encode()
        for module in (layer_plan, layer_builder):
            monkeypatch.setattr(
                module, "recipe_text", lambda name: original(name) + added * (name == "finish.sh")
            )
        own_images.append(plan_layers(SPEC).name)
        return own_images[-1]

    return add


def assert_nothing_left(daemon, name):
    ours = [f"{label}={value}" for label, value in owner_labels().items()]
    assert daemon.api.containers(all=True, filters={"label": ours, "name": "making"}) == []
    assert daemon.api.images(name) == []


def test_runs_and_threads_that_ask_at_once_make_the_image_once(daemon, ending_with):
    ending_with("sleep 1")
    lines = []
    makers = [ImageMaker(daemon), ImageMaker(daemon)] * 2
    with ThreadPoolExecutor(len(makers)) as pool:
        images = list(pool.map(lambda maker: maker.image(SPEC, lines.append), makers))
    assert len({image.id for image in images}) == 1
    assert lines.count("adding its description") == 1


def test_closing_from_another_thread_leaves_no_container(daemon, maker, ending_with):
    name = ending_with("echo started; sleep 1000")
    with ThreadPoolExecutor() as pool, pytest.raises(Cancelled):
        maker.image(SPEC, lambda line: line == "started" and pool.submit(maker.close))
    assert_nothing_left(daemon, name)


def test_an_interrupt_leaves_no_container(daemon, maker, ending_with):
    def interrupt(line):
        if line == "started":
            raise KeyboardInterrupt

    name = ending_with("echo started; sleep 1000")
    with pytest.raises(KeyboardInterrupt):
        maker.image(SPEC, interrupt)
    assert_nothing_left(daemon, name)


def test_a_failed_recipe_shows_its_output_without_passwords(daemon, ending_with, monkeypatch):
    name = ending_with('echo "cannot read $PIP_EXTRA_INDEX_URL"; exit 7')
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://me:made-up-word@index.invalid/simple")
    lines = []
    with closing(ImageMaker(daemon)) as maker, pytest.raises(UnfitEnvironment) as caught:
        maker.image(SPEC, lines.append)
    assert "status 7" in caught.value.cause and "index.invalid" in caught.value.cause
    assert "made-up-word" not in caught.value.cause + "".join(lines)
    assert_nothing_left(daemon, name)
