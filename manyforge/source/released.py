"""A released sdist as the source: from a file, or from the package index."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pypi_simple
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.files import SDIST_ENDINGS
from manyforge.logs import Masker
from manyforge.wheels.requirements import parse_requirement
from manyforge.wheels.unpack import unpack

_SECONDS = 60


@contextmanager
def unpacked(sdist: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix="manyforge-sdist-") as scratch:
        unpack(sdist, Path(scratch))
        tops = [path for path in Path(scratch).iterdir() if path.name != ".DS_Store"]
        yield tops[0] if len(tops) == 1 and tops[0].is_dir() else Path(scratch)


@contextmanager
def downloaded(wanted: str, indexes: Sequence[str], ca_bundle: Path | None) -> Iterator[Path]:
    """The newest sdist that fits, from the first index that has the package.

    pip cannot do this without running the project's code.
    """
    requirement = parse_requirement(wanted)
    if requirement is None or requirement.url or requirement.marker:
        raise UsageError(
            f'--package: "{Masker().mask(wanted)}" is not a name such as "mylib" or "mylib==1.2"',
            next_step="to build a folder or an sdist's file, name it without --package",
        )
    with TemporaryDirectory(prefix="manyforge-package-") as scratch, requests.Session() as session:
        session.verify = str(ca_bundle) if ca_bundle else True
        clients = [pypi_simple.PyPISimple(index, session=session) for index in indexes]
        try:
            sdist = _newest(requirement, _files(requirement.name, clients))
            target = Path(scratch, Path(sdist.filename).name)
            clients[0].download_package(sdist, target, verify=bool(sdist.digests), timeout=_SECONDS)
        except (
            requests.RequestException,
            pypi_simple.DigestMismatchError,
            pypi_simple.NoDigestsError,
            pypi_simple.UnsupportedContentTypeError,
            pypi_simple.UnsupportedRepoVersionError,
        ) as error:
            raise UnfitEnvironment(
                Masker().mask(f"cannot download the sdist of {requirement.name}: {error}"),
                next_step="check the network, and the index that pip is set to use",
            ) from None
        yield target


def _files(
    name: str, clients: Sequence[pypi_simple.PyPISimple]
) -> list[pypi_simple.DistributionPackage]:
    for client in clients:
        with suppress(pypi_simple.NoSuchProjectError):
            return client.get_project_page(canonicalize_name(name), timeout=_SECONDS).packages
    raise UsageError(f'--package: the index has no "{name}"', next_step="check the name")


def _newest(
    requirement: Requirement, files: Sequence[pypi_simple.DistributionPackage]
) -> pypi_simple.DistributionPackage:
    """Return the newest release's sdist. If it has none, fail and do not take an older one."""
    is_pinned = any(
        clause.operator == "==" and "*" not in clause.version for clause in requirement.specifier
    )
    releases: dict[Version, list[pypi_simple.DistributionPackage]] = {}
    for file in files:
        with suppress(InvalidVersion):
            if is_pinned or not file.is_yanked:
                releases.setdefault(Version(file.version or ""), []).append(file)
    sdists = {
        version: file
        for version, of_release in releases.items()
        for file in of_release
        if file.filename.lower().endswith(SDIST_ENDINGS)
    }
    newest = max(requirement.specifier.filter(releases), default=None)
    if newest in sdists:
        return sdists[newest]
    lack = (
        f"{requirement.name} {newest} has no sdist" if newest else f'no release is "{requirement}"'
    )
    other = f'--package "{requirement.name}=={max(sdists)}" has one; or ' if sdists else ""
    raise UsageError(f"--package: {lack}", next_step=f"{other}build from a clone of its repository")
