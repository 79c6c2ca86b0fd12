"""From the wheel that a back end built to the one that is released."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from manyforge.binaries.bounded_reader import BadBinary
from manyforge.binaries.elf import Elf, has_library_name, read_elf_file
from manyforge.binaries.elf_layout import MAGIC
from manyforge.errors import ForgeError, UsageError
from manyforge.logs import Log
from manyforge.model.job import BuildSpec
from manyforge.model.versions import python_tag
from manyforge.wheels.archive import chunks_of
from manyforge.wheels.dist_info import Recorded, recorded, recorded_from
from manyforge.wheels.framework_use import (
    pins_torch_of_its_cuda,
    with_its_jax,
    with_its_numpy,
    with_its_torch,
)
from manyforge.wheels.linkage import Linkage
from manyforge.wheels.mending import mended_scripts, spare_copies
from manyforge.wheels.names import WheelName
from manyforge.wheels.policy import policy_of
from manyforge.wheels.repair import Binary, Repair
from manyforge.wheels.requirements import (
    requirement_for,
    unrequired_stages,
    with_dependencies,
    with_vendor_packages,
)
from manyforge.wheels.rewrite import Changes, rewrite
from manyforge.wheels.sbom import SBOM_FILE, sbom_text
from manyforge.wheels.stripping import DEBUG_ARCHIVE, stripped
from manyforge.wheels.tagging import final_name
from manyforge.wheels.wheel import Wheel, open_wheel

# Well past the newest, since a wheel for every Python outlives its release.
_PYTHONS = (*(f"3.{minor}" for minor in range(7, 20)), *(f"3.{minor}t" for minor in range(13, 20)))


def finish_wheel(
    wheel: Path,
    output: Path,
    spec: BuildSpec,
    *,
    needed_wheels: Sequence[Path],
    site_packages: Path,
    epoch: int,
    log: Log,
    linked_into: Callable[[Collection[str]], Iterable[Path]] = lambda _members: (),
) -> Path:
    """Tag, label and repair `wheel` into the folder `output`. Equal inputs give equal bytes.

    `linked_into` gives the static libraries that went into some members. With `strip`, the
    folder also gets `DEBUG_ARCHIVE` if any binary had debug sections.
    """
    cell = spec.cell
    policy = policy_of(cell.platform.tag)
    if policy is None:
        raise UsageError(
            f'"{cell.platform.tag}" is not a manylinux tag', next_step="change `platform`"
        )
    output.mkdir(parents=True, exist_ok=True)
    with open_wheel(wheel) as built, tempfile.TemporaryDirectory(dir=output, prefix=".") as folder:
        scratch = Path(folder).resolve()
        hashes, binaries = _unpack_binaries(built, scratch)
        name = final_name(built, spec, {member: binary.elf for member, binary in binaries.items()})
        spare = _spare(built, spec, hashes, binaries)
        for member in sorted(spare):
            log(f"leaving out {member}: it is a copy, and nothing asks for that name")
            del binaries[member]
        requires: Sequence[str] = built.headers("METADATA").all("Requires-Dist")
        if spec.wheel.dependencies:
            requires = with_dependencies(requires, spec.wheel.dependencies)
        requires = with_its_torch(
            requires, spec, [binary.elf for binary in binaries.values()], site_packages
        )
        unpacked = (binary.file for binary in binaries.values())
        requires = with_its_jax(requires, spec, unpacked, site_packages, log)
        pins_torch = pins_torch_of_its_cuda(requires, spec.cell)
        linkage = Linkage(spec, policy, needed_wheels, site_packages, pins_torch=pins_torch)
        own = {member: binary for member, binary in binaries.items() if _is_for(spec, binary.elf)}
        smaller = stripped(own, output / DEBUG_ARCHIVE, log) if spec.strip else {}
        repaired = Repair(
            name,
            own | smaller,
            linkage=linkage,
            policy=policy,
            pythons=_may_install(name),
            keep_arithmetic="arithmetic-mode" in spec.wheel.leave_unmended,
            scratch=scratch,
            log=log,
        ).run()
        libraries = filter(None, map(linkage.vendor_library, sorted(repaired.from_vendor)))
        requires = with_vendor_packages(requires, libraries)
        if "numpy-requirement" not in spec.wheel.leave_unmended and name.name.lower() != "numpy":
            requires = with_its_numpy(requires, repaired.texts, cell.python, site_packages, log)
        if "siblings" not in spec.wheel.leave_unmended:
            stages = unrequired_stages(name.name, requires, repaired.outside, needed_wheels)
            for stage, soname in list(stages):
                log(f"requiring {stage.name}, whose {soname} the wheel links")
                requires = [*requires, requirement_for(stage)]
        scripts = (
            {} if "programs" in spec.wheel.leave_unmended else mended_scripts(built, scratch, log)
        )
        files = {member: binary.file for member, binary in smaller.items()}
        files |= {**scripts, **repaired.files}
        if spec.wheel.sbom:
            sbom = files[f"{built.dist_info}/{SBOM_FILE}"] = scratch / "sbom"
            sbom.write_bytes(
                sbom_text(name, bundled=repaired.bundled, static=linked_into(binaries))
            )
        changes = Changes(
            name=name,
            hashes=hashes,
            files=files,
            dropped=spare,
            programs={
                member for member, binary in binaries.items() if binary.elf.kind == "program"
            },
            requires_dist=tuple(requires),
            epoch=epoch,
        )
        return rewrite(built, output, changes)


def _spare(
    wheel: Wheel, spec: BuildSpec, hashes: Mapping[str, Recorded], binaries: Mapping[str, Binary]
) -> set[str]:
    if "duplicate-libraries" in spec.wheel.leave_unmended:
        return set()
    elves = {member: binary.elf for member, binary in binaries.items()}
    return spare_copies(wheel, hashes, elves, is_needed=spec.wheel.is_needed)


def _may_install(name: WheelName) -> list[str]:
    """List every Python that the tags admit, not only those that the settings list."""
    abis = {abi.removesuffix("m") for abi in name.abis}
    return [python for python in _PYTHONS if python_tag(python) in abis] or list(_PYTHONS)


def _is_for(spec: BuildSpec, elf: Elf) -> bool:
    return elf.is_loadable and elf.processor == spec.cell.platform.arch


def _unpack_binaries(wheel: Wheel, scratch: Path) -> tuple[dict[str, Recorded], dict[str, Binary]]:
    """Hash every member, as a build may have changed some after RECORD was written."""
    hashes, binaries = {}, {}
    for number, member in enumerate(sorted(wheel.members)):
        chunks = chunks_of(wheel.archive, wheel.members[member])
        head = next(chunks, b"")
        if not head.startswith(MAGIC):
            hashes[member] = recorded(chain([head], chunks))
            continue
        file = scratch / str(number)
        with file.open("w+b") as stream:
            stream.writelines(chain([head], chunks))
            hashes[member] = recorded_from(stream)
        try:
            elf = read_elf_file(file)
        except BadBinary as error:
            if has_library_name(member):
                raise ForgeError(
                    f"{member} cannot be loaded: {error}",
                    next_step="if the build strips or patches it, leave that out",
                ) from error
        else:
            if elf.kind != "device":
                binaries[member] = Binary(file, elf)
    return hashes, binaries
