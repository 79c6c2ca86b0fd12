"""Downloading the very file that uv installed, which it cannot hand over itself."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pypi_simple
import requests
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from manyforge.daemon.access import host_access
from manyforge.errors import UnfitEnvironment
from manyforge.logs import Masker, secrets_in
from manyforge.wheels.names import parse_name

_SECONDS = 60


def download_chosen(chosen: Mapping[str, Any], indexes: Sequence[str], folder: Path) -> Path:
    with requests.Session() as session:
        session.verify = str(host_access().ca_bundle or "") or True
        clients = [pypi_simple.PyPISimple(index, session=session) for index in indexes]
        try:
            found = _matching(chosen, clients)
            file = max(found, key=lambda one: one.filename)  # the highest build tag
            if not (target := folder / Path(file.filename).name).exists():
                clients[0].download_package(file, target, bool(file.digests), timeout=_SECONDS)
        except (requests.RequestException, ValueError) as error:
            cause = f"cannot download the wheel of {chosen['project']} that uv chose: {error}"
            raise UnfitEnvironment(
                Masker(secrets_in(indexes)).mask(cause),
                next_step="name its index, served over HTTP, with --index-url",
            ) from None
    return target


def _matching(
    chosen: Mapping[str, Any], clients: Sequence[pypi_simple.PyPISimple]
) -> Iterator[pypi_simple.DistributionPackage]:
    tags = frozenset(tag for line in chosen["tags"] for tag in parse_tag(line))
    wanted = (Version(chosen["version"]), tags, chosen["variant"])
    for client in clients:
        with suppress(pypi_simple.NoSuchProjectError):
            page = client.get_project_page(canonicalize_name(chosen["project"]), timeout=_SECONDS)
            for file in page.packages:
                name = parse_name(file.filename)
                if name and (name.version, name.tags, name.variant) == wanted:
                    yield file
