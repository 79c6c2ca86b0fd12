"""Variant wheels, from an ordinary one to uv's choice among them."""

import json
import struct
from functools import partial
from http.server import SimpleHTTPRequestHandler as Pages
from http.server import ThreadingHTTPServer
from threading import Thread

import pytest

from manyforge.binaries.fatbin import MAGIC
from manyforge.checks.run import check_file
from manyforge.errors import ForgeError
from manyforge.model.expected import Expected
from manyforge.run.steps.variant_step import write_variant
from manyforge.wheels.names import parse_name, parse_wheel_name
from manyforge.wheels.rewrite import Retag, new_name
from tests.helpers import make_job, manyforge
from tests.publish.helpers import plain
from tests.publish.test_installers import install, others
from tests.wheels.making import make_wheel, members_of, renamed

__all__ = ["install", "others"]
PTX, CUBIN, ZSTD = 1, 2, 0x8000
LIST = "variants/demo-1.0-variants.json"


def fatbin(*entries):
    body = b"".join(
        struct.pack("<H2xLQ12xL8xQ", kind, 48, 8, arch, flags) + bytes(8)
        for kind, arch, flags in entries
    )
    return struct.pack("<4s2xHQ", MAGIC, 16, len(body)) + body


@pytest.fixture
def cell(tmp_path):
    """A job with its two wheels."""

    def cell(cuda, *code, python="py3", name="demo", label=None, requires=(), **keys):
        label = label or ("cpu" if cuda == "cpu" else f"cu{cuda.replace('.', '')}")
        facts = {"id": f"{name}_{label}_{python}", "cuda": cuda, "toolkit": cuda, **keys}
        files = {f"{name}/{label}.txt": b""} | ({f"{name}/a.fatbin": fatbin(*code)} if code else {})
        naming = {"name": name, "version": f"1.0+{label}", "tag": f"{python}-none-any"}
        wheel = make_wheel(tmp_path, files, requires=requires, **naming)
        variant = write_variant(wheel, make_job(**facts), tmp_path)
        both = ((file.name, file.read_bytes()) for file in (wheel, variant))
        return plain(*both, local_version=label, **facts)

    return cell


@pytest.mark.parametrize(
    ("code", "driver", "archs"),
    [
        (
            [(CUBIN, 80, 0), (CUBIN, 90, 0), (PTX, 90, 0)],
            "12.0",
            ["80_real", "90_real", "90_virtual"],
        ),
        ([(CUBIN, 80, 0), (PTX, 90, 0)], "12.8", ["80_real", "90_virtual"]),
        ([(CUBIN, 90, ZSTD)], "12.4", ["90_real"]),
    ],
)
def test_the_properties_come_from_the_device_code(cell, tmp_path, code, driver, archs):
    cell("12.8", *code)
    wheel = tmp_path / "demo-1.0-py3-none-any-cu128.whl"
    assert json.loads(members_of(wheel)["demo-1.0.dist-info/variant.json"])["variants"] == {
        "cu128": {"nvidia": {"cuda_version_lower_bound": [driver], "sm_arch": archs}}
    }
    assert check_file(wheel, Expected()).findings == ()
    assert str(new_name(wheel, Retag(label="x"))) == "demo-1.0+x-py3-none-any-cu128.whl"
    (finding,) = check_file(renamed(wheel, wheel.name.replace("128", "130")), Expected()).errors
    assert finding.check == "wheel-variant"


def test_torch_stays_in_the_version(cell):
    _, (_, (name, _)) = cell("12.8", (CUBIN, 90, 0), label="pt28cu128.nightly", torch="2.8.0")
    assert name == "demo-1.0+pt28.nightly-py3-none-any-cu128.whl"


@pytest.mark.parametrize(
    ("file", "build", "variant"),
    [
        ("a-1-2-py3-none-any.whl", "2", ""),
        ("a-1-py3-none-any-2.whl", "", "2"),
        ("a-1-2-py3-none-any-null.whl", "2", "null"),
    ],
)
def test_a_build_tag_is_told_from_a_variant(file, build, variant):
    name = parse_wheel_name(file)
    assert (name.build, name.variant, parse_name(file).variant) == (build, variant, variant)
    assert str(name) == file


def test_the_list_stays_whole_as_cells_arrive(cell, house, place):
    place.publish(house(cell("12.8", (CUBIN, 90, 0))))
    place.publish(house(cell("cpu"), cell("13.0", (CUBIN, 90, 0))))
    assert set(json.loads(place.storage.read(LIST))["variants"]) == {"cu128", "cu130", "null"}
    assert place.warnings == []
    assert place.listed("cu128/demo/index.html") == ["cu128/demo/demo-1.0+cu128-py3-none-any.whl"]

    whole = place.storage.read(LIST)
    place.delete("manyforge-index.json")
    place.publish(house(cell("cpu")))
    assert place.storage.read(LIST) == whole


def test_one_label_cannot_have_two_sets_of_properties(cell, house, folder):
    folder.publish(house(cell("12.8", (CUBIN, 90, 0))))
    with pytest.raises(ForgeError, match="different properties"):
        folder.publish(house(cell("12.8", (CUBIN, 80, 0), python="py311")))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["simple", "flat"])
@pytest.mark.parametrize(
    ("driver", "label"), [("13.0", "cu130"), ("12.8", "cu128"), ("11.8", "cpu")]
)
def test_uv_chooses_by_the_driver(
    cell, house, folder, monkeypatch, request, tmp_path, layout, driver, label
):
    code = (CUBIN, 90, 0)
    cells = cell("12.8", code, requires=["helper"]), cell("13.0", code), cell("cpu")
    folder.publish(house(*cells), layout=layout)
    monkeypatch.setenv("NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION", driver)
    monkeypatch.setenv("NV_VARIANT_PROVIDER_FORCE_SM_ARCH", "9.0")
    (command,) = (line for line in folder.page("index.html").commands["uv"] if "variants" in line)
    installed = request.getfixturevalue("install")(command)
    assert installed == ["demo-1.0", *["helper-1.0"] * (label == "cu128")]
    assert [path.stem for path in tmp_path.glob("venv/lib/*/site-packages/demo/*.txt")] == [label]


@pytest.mark.slow
def test_validate_tries_a_release_through_uvs_choice(cell, house, folder):
    code = (CUBIN, 90, 0)
    folder.publish(house(cell("12.8", code), cell("13.0", code), cell("cpu")))
    forced = {"CUDA_DRIVER_VERSION": "12.9", "SM_ARCH": "9.0"}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Pages, directory=folder.path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        done = manyforge(
            *("validate", "demo==1.0", "--wheel-variants", "--engine", "local", "--python", "3.11"),
            *("--index-url", f"http://127.0.0.1:{server.server_port}/variants/"),
            env={f"NV_VARIANT_PROVIDER_FORCE_{name}": value for name, value in forced.items()},
        )
        server.shutdown()
    assert "demo-1.0-py3-none-any-cu128.whl" in done.stdout and "passed" in done.stdout
