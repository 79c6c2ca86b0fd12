"""A published release as files: the wheels that pip chooses for each Python."""

import json
import os
import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.engines.protocol import Engine, Sandbox
from manyforge.errors import ForgeError
from manyforge.in_container.validation.request import DownloadRequest, IndexOptions
from manyforge.logs import Log, Masker, secrets_in
from manyforge.model.image import Image, ImageSpec
from manyforge.model.platform import Platform
from manyforge.model.results import Trial
from manyforge.model.versions import USUAL_PYTHONS, with_usual_pythons
from manyforge.validation.chosen_files import download_chosen
from manyforge.validation.facts import WheelFacts, wheel_facts
from manyforge.validation.subjects import FileToValidate, subject_beside
from manyforge.wheels.archive import BadArchive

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
    served: dict[tuple[WheelFacts, tuple[WheelFacts, ...]], list[str]] = defaultdict(list)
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

    def with_siblings(self, python: str) -> list[WheelFacts]:
        wheels = self._fetch(self.release.requirements, python)
        for wheel in wheels:
            for requirement in _siblings_of(wheel):
                if not any(canonicalize_name(requirement.name) == known.name for known in wheels):
                    try:
                        wheels += self._fetch([str(requirement)], python)
                    except _Unavailable:  # installing the wheel will tell whether that matters
                        continue
        return wheels

    def _fetch(self, requirements: Sequence[str], python: str) -> list[WheelFacts]:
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
        asked, result = sandbox.work / "request.pickle", sandbox.work / "fetched.json"
        sandbox.put(pickle.dumps(request), asked)
        command = sandbox.module_command("validation.fetch", str(asked), str(result))
        forced = {name: value for name, value in os.environ.items() if name.startswith(_FORCING)}
        if status := sandbox.run(command, log=self.log, env=forced):
            raise ForgeError(
                f"the download ended with status {status}", next_step="run again with --verbose"
            )
        answer = json.loads(sandbox.read(result))
        if "chosen" in answer:
            urls = self.release.indexes.urls
            return [_facts(download_chosen(one, urls, self.folder)) for one in answer["chosen"]]
        if "files" not in answer:
            raise _Unavailable(answer["status"], answer["reason"])
        return [self._copied_out(PurePosixPath(file)) for file in answer["files"]]

    def _copied_out(self, file: PurePosixPath) -> WheelFacts:
        if not (self.folder / file.name).exists():
            self.sandbox.get(file, self.folder / file.name)
        return _facts(self.folder / file.name)


def _facts(wheel: Path) -> WheelFacts:
    try:
        return wheel_facts(wheel)
    except BadArchive as error:
        raise _Unavailable("failed", f"{wheel.name}: {error.cause}") from error


def _siblings_of(wheel: WheelFacts) -> Iterator[Requirement]:
    """Other parts of the same release, such as a core: they too may link CUDA's libraries."""
    version = wheel.version.public
    for requirement in wheel.requirements:
        pins = {pin.version.partition("+")[0] for pin in requirement.specifier}
        same_family = canonicalize_name(requirement.name).split("-")[0] == wheel.name.split("-")[0]
        if same_family and version in pins:
            yield requirement
