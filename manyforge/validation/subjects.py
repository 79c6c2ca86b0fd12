"""What `manyforge validate` is to try: each file, how, and the wheels that go with it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from manyforge.errors import ForgeError, UsageError
from manyforge.model.expected import Expected
from manyforge.model.job import ValidationSpec
from manyforge.validation.facts import WheelFacts, wheel_facts
from manyforge.validation.inferred import inferred_spec
from manyforge.wheelhouse.manifest import MANIFEST, JobRecord, read_manifest


@dataclass(frozen=True, kw_only=True)
class Subject:
    file: Path
    name: str = ""  # for its output
    checks: Expected = field(default_factory=Expected)
    spec: ValidationSpec | None = None  # None: a file that can only be checked
    recorded: bool = False  # a manifest tells how it was built
    needed: tuple[tuple[ValidationSpec, tuple[Path, ...]], ...] = ()
    only_pythons: tuple[str, ...] = ()  # where an index chose this file for these


def files_in(folder: Path) -> list[Path]:
    """Those that are there, and those that its manifest says should be."""
    there = {*folder.glob("*.whl"), *folder.glob("*.tar.gz")}
    return sorted({path for path in there if not path.name.startswith(".")} | {*_listed(folder)})


def subjects_of(files: Sequence[Path]) -> list[Subject]:
    listed = {folder: _listed(folder) for folder in {file.parent for file in files}}
    for file in files:
        _must_exist(file)
    recorded = {file: listed[file.parent].get(file) for file in files}
    wheels = [] if all(recorded.values()) else list(_readable(files))
    return [
        _recorded_subject(file, record, listed[file.parent])
        if record
        else _bare_subject(file, wheels)
        for file, record in recorded.items()
    ]


def subject_beside(wheel: WheelFacts, beside: Sequence[WheelFacts]) -> Subject:
    everyone = [wheel, *beside]
    needed = tuple((inferred_spec(one, everyone), (one.path,)) for one in beside)
    return Subject(
        file=wheel.path, name=wheel.name, spec=inferred_spec(wheel, beside), needed=needed
    )


def _listed(folder: Path) -> dict[Path, JobRecord]:
    jobs = read_manifest(folder).jobs if (folder / MANIFEST).exists() else ()
    return {folder / artifact.file: job for job in jobs for artifact in job.artifacts}


def _must_exist(file: Path) -> Path:
    if not file.is_file():
        raise UsageError(
            f"{file} is missing, though {MANIFEST} lists it",
            next_step="copy the whole wheelhouse, or name the wheels to validate",
        )
    return file


def _recorded_subject(file: Path, record: JobRecord, listed: Mapping[Path, JobRecord]) -> Subject:
    records = {other.id: other for other in listed.values()}
    ids = list(record.needs)
    for id in ids:
        ids += [more for more in records[id].needs if more not in ids] if id in records else []
    needed = tuple(
        (other.validation, tuple(_must_exist(file.parent / item.file) for item in other.artifacts))
        for id in ids
        if (other := records.get(id))
    )
    # A framework that the wheel does not declare is installed in the version that built it.
    built_with = record.provenance.requirements.items()
    requires = tuple(f"{name}=={version.partition('+')[0]}" for name, version in built_with)
    spec = replace(record.validation, built_with=requires)
    return Subject(
        file=file, name=record.id, checks=record.checks, spec=spec, recorded=True, needed=needed
    )


def _readable(files: Sequence[Path]) -> Iterator[WheelFacts]:
    for file in files:
        try:
            if file.suffix == ".whl":
                yield wheel_facts(file)
        except ForgeError:  # the checks will say what is wrong with it
            continue


def _bare_subject(file: Path, wheels: Sequence[WheelFacts]) -> Subject:
    wheel = next((wheel for wheel in wheels if wheel.path == file), None)
    if wheel is None:
        return Subject(file=file)
    return subject_beside(wheel, _required_by(wheel, wheels))


def _required_by(wheel: WheelFacts, wheels: Sequence[WheelFacts]) -> list[WheelFacts]:
    """The wheels at hand that it requires, also through others; of its own variant if there is."""
    spec = inferred_spec(wheel, ())
    chosen = [wheel]
    for one in chosen:
        for requirement in one.requirements:
            name = canonicalize_name(requirement.name)
            fitting = [
                other
                for other in wheels
                if other.name == name
                and requirement.specifier.contains(other.version, prereleases=True)
                and other.runs_on(spec.cell.platform.arch)
                and any(map(other.serves, spec.pythons))
            ]
            if fitting and all(known.name != name for known in chosen):
                best = max(fitting, key=lambda other: _closeness(other, wheel))
                chosen += [o for o in fitting if o.version == best.version]
    return chosen[1:]


def _closeness(other: WheelFacts, wheel: WheelFacts) -> tuple[bool, int, Version]:
    return other.label in wheel.label, len(other.label), other.version
