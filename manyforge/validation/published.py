"""A published release as files: the wheels that pip chooses for each Python."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

import pypi_simple
import requests
from packaging.requirements import Requirement
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from manyforge.engines.calling import call
from manyforge.engines.protocol import Engine, Sandbox
from manyforge.errors import UnfitEnvironment
from manyforge.host import host_access
from manyforge.in_container.validation.request import (
    ChosenWheel,
    DownloadAnswer,
    DownloadRequest,
    IndexOptions,
)
from manyforge.logs import Log, Masker, secrets_in
from manyforge.model.image import Image, ImageSpec
from manyforge.model.platform import Platform
from manyforge.model.results import Trial
from manyforge.model.versions import USUAL_PYTHONS, with_usual_pythons
from manyforge.validation.local_wheel import LocalWheel, read_wheel
from manyforge.validation.subjects import FileToValidate, subject_beside
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.names import parse_name

_SECONDS = 60
_FORCING = "NV_VARIANT_PROVIDER_FORCE_"  # these make uv choose as for another machine


@dataclass(frozen=True, kw_only=True)
class PublishedRelease:
    requirements: tuple[str, ...]
    pythons: tuple[str, ...]  # empty: the usual ones, as far as it has wheels for them
    pre: bool
    indexes: IndexOptions
    wheel_variants: bool = False  # then uv chooses, and not pip
    gpu: bool = False  # whether uv may see one


class _Unavailable(Exception):
    def __init__(self, status: Literal["not run", "missing", "failed"], reason: str) -> None:
        self.status = status
        self.reason = reason


def fetch_release(
    engine: Engine, release: PublishedRelease, folder: Path, log: Log
) -> tuple[list[FileToValidate], list[Trial]]:
    """What there is to try, and a trial for each Python that has nothing."""
    masker = Masker(secrets_in(release.indexes.urls))
    pythons = release.pythons or USUAL_PYTHONS
    platform = Platform(engine.machine().arch)
    spec = ImageSpec(kind="runtime", platform=platform, pythons=with_usual_pythons(pythons))
    image = engine.image(spec, log)
    served: dict[tuple[LocalWheel, tuple[LocalWheel, ...]], list[str]] = defaultdict(list)
    trials = []
    with engine.sandbox(image, name="validate-download", gpu=release.gpu) as sandbox:
        fetcher = _Fetcher(sandbox, image, release, folder, lambda line: log(masker.mask(line)))
        for python in pythons:
            try:
                wheels = fetcher.with_siblings(python)
            except _Unavailable as why:
                excused = why.status == "not run" or (
                    why.status == "missing" and not release.pythons
                )
                trials.append(
                    Trial(
                        file=masker.mask(" ".join(release.requirements)),
                        python=python,
                        status="not run" if excused else "failed",
                        reason=masker.mask(why.reason),
                    )
                )
                continue
            for wheel in wheels:
                served[wheel, tuple(other for other in wheels if other != wheel)].append(python)
    subjects = []
    for (wheel, beside), its_pythons in served.items():
        subject = subject_beside(wheel, beside)
        subjects.append(replace(subject, only_pythons=tuple(its_pythons)))
    return subjects, trials


@dataclass(frozen=True)
class _Fetcher:
    sandbox: Sandbox
    image: Image
    release: PublishedRelease
    folder: Path
    log: Log

    def with_siblings(self, python: str) -> list[LocalWheel]:
        wheels = self._fetch(self.release.requirements, python)
        for wheel in wheels:
            for requirement in _siblings_of(wheel):
                if not any(canonicalize_name(requirement.name) == known.name for known in wheels):
                    try:
                        wheels += self._fetch([str(requirement)], python)
                    except _Unavailable:  # installing the wheel will tell whether that matters
                        continue
        return wheels

    def _fetch(self, requirements: Sequence[str], python: str) -> list[LocalWheel]:
        if python not in self.image.pythons:
            raise _Unavailable("not run", f"{self.image.name} has no Python {python}")
        sandbox = self.sandbox
        request = DownloadRequest(
            interpreter=self.image.pythons[python],
            requirements=requirements,
            pre=self.release.pre,
            indexes=self.release.indexes,
            downloads=str(sandbox.caches / "downloads"),
            wheel_variants=self.release.wheel_variants,
        )
        forced = {name: value for name, value in os.environ.items() if name.startswith(_FORCING)}
        answer = call(
            sandbox,
            "validation.fetch",
            request,
            DownloadAnswer,
            what="the download",
            log=self.log,
            env=forced,
        )
        if answer.status != "fetched":
            raise _Unavailable(answer.status, answer.reason)
        urls = self.release.indexes.urls
        chosen = [_read(_download_chosen(wheel, urls, self.folder)) for wheel in answer.chosen]
        return chosen + [self._copied_out(PurePosixPath(file)) for file in answer.files]

    def _copied_out(self, file: PurePosixPath) -> LocalWheel:
        if not (self.folder / file.name).exists():
            self.sandbox.get(file, self.folder / file.name)
        return _read(self.folder / file.name)


def _read(wheel: Path) -> LocalWheel:
    try:
        return read_wheel(wheel)
    except BadArchive as error:
        raise _Unavailable("failed", f"{wheel.name}: {error.cause}") from error


def _siblings_of(wheel: LocalWheel) -> Iterator[Requirement]:
    """Other parts of the same release, such as a core: they too may link CUDA's libraries."""
    version = wheel.version.public
    for requirement in wheel.contents.requirements:
        pins = {pin.version.partition("+")[0] for pin in requirement.specifier}
        same_family = canonicalize_name(requirement.name).split("-")[0] == wheel.name.split("-")[0]
        if same_family and version in pins:
            yield requirement


def _download_chosen(chosen: ChosenWheel, indexes: Sequence[str], folder: Path) -> Path:
    """Download the very file that uv installed, since uv cannot hand it over."""
    with requests.Session() as session:
        session.verify = str(host_access().ca_bundle or "") or True
        clients = [pypi_simple.PyPISimple(index, session=session) for index in indexes]
        try:
            found = _matching(chosen, clients)
            file = max(found, key=lambda package: package.filename)  # the highest build tag
            if not (target := folder / Path(file.filename).name).exists():
                clients[0].download_package(file, target, bool(file.digests), timeout=_SECONDS)
        except (requests.RequestException, ValueError) as error:
            cause = f"cannot download the wheel of {chosen.project} that uv chose: {error}"
            raise UnfitEnvironment(
                Masker(secrets_in(indexes)).mask(cause),
                next_step="name its index, served over HTTP, with --index-url",
            ) from None
    return target


def _matching(
    chosen: ChosenWheel, clients: Sequence[pypi_simple.PyPISimple]
) -> Iterator[pypi_simple.DistributionPackage]:
    tags = frozenset(tag for line in chosen.tags for tag in parse_tag(line))
    wanted = (Version(chosen.version), tags, chosen.variant)
    for client in clients:
        with suppress(pypi_simple.NoSuchProjectError):
            page = client.get_project_page(canonicalize_name(chosen.project), timeout=_SECONDS)
            for file in page.packages:
                name = parse_name(file.filename)
                if name and (name.version, name.tags, name.variant) == wanted:
                    yield file
