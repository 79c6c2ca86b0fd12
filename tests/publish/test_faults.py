"""Interruptions, and publishers at work together."""

import itertools
import subprocess

import pytest

from manyforge.errors import ForgeError
from manyforge.storage import folder as folder_storage
from tests.helpers import manyforge_command
from tests.publish.helpers import FolderPlace, Recorder, cell

PAGE = "pt25cu124/demo/index.html"
ADDRESS = "https://wheels.example"


def file_pages(place):
    return [key for key in place.storage.sizes() if key.endswith("/demo/index.html")]


@pytest.mark.slow
def test_a_publish_stopped_at_any_write_links_nothing_missing_and_a_rerun_ends_it(
    house, tmp_path, monkeypatch
):
    earlier, later = house(cell(version="0.9")), house(cell(), cell("2.8.0", "12.8"))
    undisturbed = FolderPlace(tmp_path / "undisturbed")
    for wheelhouse in (earlier, later):
        undisturbed.publish(wheelhouse, base_url=ADDRESS)

    def stopping(write, count, allowed):
        def attempt(*arguments):
            if next(count) >= allowed:
                raise KeyboardInterrupt
            return write(*arguments)

        return attempt

    for allowed in itertools.count():
        place = FolderPlace(tmp_path / f"stopped{allowed}")
        place.publish(earlier, base_url=ADDRESS)
        count = itertools.count()
        with monkeypatch.context() as patch:
            for name in ("_copy", "write_whole"):
                write = getattr(folder_storage, name)
                patch.setattr(folder_storage, name, stopping(write, count, allowed))
            try:
                place.publish(later)
                break
            except KeyboardInterrupt:
                pass
        assert all(place.listed(page) for page in file_pages(place))
        place.publish(later)
        assert place.everything() == undisturbed.everything()
    assert allowed == 9


@pytest.mark.slow
def test_a_failed_upload_writes_no_page_and_a_rerun_sends_only_the_rest(s3, house):
    wheelhouse = house(cell(), cell("2.8.0", "12.8"), cell("2.9.0", "12.8"))
    server = s3.bucket.server
    server.fault = lambda method, path, _: method == "PUT" and "pt28" in path and (500, "Broken")
    with pytest.raises(ForgeError, match=r"cannot upload .*pt28cu128"):
        s3.publish(wheelhouse)
    there = [key for key in s3.storage.sizes() if not key.endswith(".metadata")]
    assert all(key.endswith(".whl") for key in there)
    server.fault = None
    assert len(s3.publish(wheelhouse).uploaded) == 3 - len(there)
    assert [len(s3.listed(page)) for page in file_pages(s3)] == [1, 1, 1]


@pytest.mark.parametrize("step", ["uploading", "reading pages", "writing pages"])
def test_a_publisher_that_is_overtaken_keeps_the_others_files(place, house, step):
    other = [house(cell(version="2.0"))]

    class Overtaken(Recorder):
        def begin(self, begun, files, size):
            if begun == step and other:
                place.publish(other.pop())

    place.publish(house(cell()), Overtaken())
    assert not other
    assert len(place.listed(PAGE)) == 2
    assert "demo==2.0" in place.page("index.html").commands["pip"][0]


@pytest.mark.parametrize("step", ["reading pages", "writing pages"])
def test_an_overtaken_publisher_that_dies_has_put_no_page_back(folder, house, step):
    other = [house(cell(version="2.0"))]
    rounds = itertools.count()

    class OvertakenThenKilled(Recorder):
        def begin(self, begun, files, size):
            if begun == "reading pages" and next(rounds):
                raise KeyboardInterrupt
            if begun == step and other:
                folder.publish(other.pop())

    with pytest.raises(KeyboardInterrupt):
        folder.publish(house(cell()), OvertakenThenKilled())
    assert len(folder.listed(PAGE)) == 2


@pytest.mark.slow
def test_processes_that_publish_at_once_lose_nothing(place, house):
    houses = [house(cell(version=f"1.{number}"), cell(name="same")) for number in range(3)]
    commands = [manyforge_command("publish", wheelhouse, place.url) for wheelhouse in houses]
    for process in [subprocess.Popen(command) for command in commands]:
        assert process.wait() == 0
    assert len(place.listed(PAGE)) == 3
    assert len(place.listed("pt25cu124/same/index.html")) == 1
