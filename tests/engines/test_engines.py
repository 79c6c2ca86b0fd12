"""Both engines keep the one protocol."""

import threading
from contextlib import closing

import pytest

from manyforge.engines.docker import execution
from manyforge.engines.open import open_engine
from manyforge.errors import Cancelled
from manyforge.model.image import ImageSpec


@pytest.fixture(
    params=[
        pytest.param("local", marks=pytest.mark.slow),
        pytest.param("docker", marks=pytest.mark.docker),
    ]
)
def opened(request):
    with closing(open_engine(request.param)) as engine:
        if engine.isolated:
            yield engine, request.getfixturevalue("usual_image")
        else:
            yield engine, engine.image(ImageSpec(kind="runtime"), print)


def test_silence_and_odd_bytes_do_not_disturb_a_command(opened, monkeypatch):
    engine, image = opened
    monkeypatch.setattr(execution, "QUIET_SECONDS", 0.2)
    monkeypatch.setenv("NOT_NAMED", "hidden")
    script = r"printf '\342\202'; sleep 1; printf '\254\377\n'; echo $NAMED$NOT_NAMED >&2; exit 3"
    lines = []
    with engine.sandbox(image, name="test") as box:
        assert box.run(["sh", "-c", script], log=lines.append, env={"NAMED": "shown"}) == 3
    assert lines == ["€\ufffd", "shown"]


def test_files_go_in_and_out_but_a_link_leads_nowhere(opened, tmp_path):
    engine, image = opened
    (tmp_path / "in").write_bytes(content := bytes(range(256)) * 8192)
    with engine.sandbox(image, name="test") as box:
        box.put(tmp_path / "in", box.work / "deep/file")
        box.get(box.work / "deep/file", tmp_path / "out")
        box.run(["ln", "-s", str(tmp_path / "in"), str(box.work / "link")], log=print)
        for name in ("link", "deep", "absent"):
            with pytest.raises(FileNotFoundError):
                box.get(box.work / name, tmp_path / "refused")
    assert (tmp_path / "out").read_bytes() == content
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_a_time_limit_or_closing_the_engine_ends_a_command(opened):
    engine, image = opened
    with engine.sandbox(image, name="test") as box, pytest.raises(TimeoutError):
        box.run(["sleep", "600"], log=print, timeout=0.3)
    closer = threading.Thread(target=engine.close)
    with pytest.raises(Cancelled), engine.sandbox(image, name="test") as box:
        box.run(["sh", "-c", "echo go; sleep 600"], log=lambda _: closer.start())
        closer.join()
        box.run(["true"], log=print)
    closer.join()
