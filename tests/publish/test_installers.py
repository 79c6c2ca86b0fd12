"""pip and uv run the landing page's commands, word for word."""

import os
import shlex
import subprocess
import sys
from urllib.parse import unquote_plus

import pytest
from uv import find_uv_bin
from werkzeug.exceptions import NotFound
from werkzeug.middleware.shared_data import SharedDataMiddleware

from tests.publish.helpers import FolderPlace, cell, plain, wheel
from tests.storage.s3_server import serving

pytestmark = pytest.mark.slow


@pytest.fixture
def others(tmp_path, house):
    """A default index with a higher version of our project, and torch's own index."""
    place = FolderPlace(tmp_path / "others")
    place.publish(
        house(
            plain(wheel("torch", "2.5.1"), wheel("My_Pkg", "9.0"), wheel("helper")),
            plain(wheel("torch", "2.10.0+cu128"), id="own", local_version="cu128"),
        )
    )
    return place.storage.address


@pytest.fixture
def wheelhouse(house, others):
    content = {"name": "My_Pkg", "headers": "Requires-Dist: torch\nRequires-Dist: helper\n"}
    own_index = {"torch_index": f"{others}cu128/"}
    return house(cell(**content), cell("2.10.0", "12.8", job=own_index, **content))


@pytest.fixture
def install(tmp_path, others):
    """Run a command in an environment that is kept between calls; return what is in it."""
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    programs = {"pip": [sys.executable, "-m", "pip", "--python", venv], "uv": [find_uv_bin()]}
    variables = {
        **{name: value for name, value in os.environ.items() if not name.startswith(("PIP", "UV"))},
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": f"{others}simple/",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "UV_INDEX_URL": f"{others}simple/",
        "UV_NO_CONFIG": "1",
        "UV_NO_CACHE": "1",
        "VIRTUAL_ENV": str(venv),
    }

    def run(command):
        for line in command.splitlines():
            program, *arguments = shlex.split(line)
            subprocess.run([*programs[program], *arguments], env=variables, check=True)
        found = venv.glob("lib/*/site-packages/*.dist-info")
        return sorted(path.name.removesuffix(".dist-info") for path in found)

    return run


def as_s3_serves(storage, asked):
    """A plus sign is a space, a key is taken as it is, and a missing one is forbidden."""

    def application(environ, start_response):
        key = unquote_plus(environ["RAW_URI"]).removeprefix("/")
        asked.append(key)
        data = storage.read(key)
        kind = "text/html" if key.endswith(("/", ".html")) else "application/octet-stream"
        start_response("403 Forbidden" if data is None else "200 OK", [("Content-Type", kind)])
        return [data or b""]

    return application


def assert_each_variant_installs(place, installer, install):
    newer, older = place.page("index.html").commands[installer]
    assert install(older) == ["My_Pkg-1.0+pt25cu124", "helper-1.0", "torch-2.5.1"]
    assert install(newer) == ["My_Pkg-1.0+pt210cu128", "helper-1.0", "torch-2.10.0+cu128"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("layout", ["simple", "flat"])
def test_from_a_server_that_reads_plus_as_space(s3, wheelhouse, install, installer, layout):
    asked = []
    flat = {"folder_template": "torch-{torch_version}+{cuda}"} if layout == "flat" else {}
    with serving(as_s3_serves(s3.storage, asked)) as address:
        s3.publish(wheelhouse, layout=layout, base_url=address, **flat)
        assert_each_variant_installs(s3, installer, install)
    assert any(key.endswith("+pt25cu124-py3-none-any.whl.metadata") for key in asked)


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("layout", ["simple", "flat"])
def test_straight_from_a_bucket_or_a_folder(place, wheelhouse, install, installer, layout):
    place.publish(wheelhouse, layout=layout, acl="public-read" if place.endpoint_url else None)
    older = place.page("index.html").commands[installer][1]
    assert install(older) == ["My_Pkg-1.0+pt25cu124", "helper-1.0", "torch-2.5.1"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_with_the_files_on_another_server(folder, wheelhouse, install, installer):
    with serving(SharedDataMiddleware(NotFound(), {"/v1.0": str(wheelhouse)})) as address:
        folder.publish(wheelhouse, files_url=address + "/v{version}/{file}")
        assert not folder.warnings
        assert_each_variant_installs(folder, installer, install)
