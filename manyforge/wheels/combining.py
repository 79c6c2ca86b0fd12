"""One wheel from the wheels that several toolkits gave for one project."""

import json
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from manyforge.errors import ForgeError, some_of
from manyforge.wheels.archive import chunks_of
from manyforge.wheels.rewrite import Changes, recorded_hashes, rewrite
from manyforge.wheels.wheel import Wheel, open_wheel

_REQUIRES = "Requires-Dist"


def combine_wheels(paths: Sequence[Path], folder: Path, *, epoch: int) -> Path:
    """`folder` must be empty; it also takes the unpacked members."""
    with ExitStack() as stack:
        wheels = [stack.enter_context(open_wheel(path)) for path in paths]
        first = wheels[0]
        if other := next((wheel for wheel in wheels if wheel.name != first.name), None):
            raise ForgeError(
                f"{first.name} and {other.name} cannot be combined, as their names differ",
                next_step="have the project give one name, version and tag for every toolkit",
            )
        files, differing = {}, []
        hashes = [recorded_hashes(wheel) for wheel in wheels]
        for number, member in enumerate(
            sorted({member for wheel in wheels for member in wheel.members})
        ):
            holders = {
                rows.get(member): wheel
                for wheel, rows in zip(wheels, hashes, strict=True)
                if member in wheel.members
            }
            if member not in first.members or len(holders) > 1:
                files[member] = folder / str(number)
                if not _merge(member, list(holders.values()), files[member]):
                    differing.append(member)
        if differing:
            raise ForgeError(
                f"the toolkits' wheels cannot be combined, as they differ in {some_of(differing)}",
                next_step="give each toolkit's build of that file a name of its own",
            )
        lines = (line for wheel in wheels for line in wheel.headers("METADATA").all(_REQUIRES))
        changes = Changes(
            name=first.name,
            hashes=hashes[0],
            files={member: file for member, file in files.items() if file.exists()},
            requires_dist=tuple(dict.fromkeys(lines)),
            epoch=epoch,
        )
        return rewrite(first, folder, changes)


def _merge(member: str, holders: Sequence[Wheel], target: Path) -> bool:
    """Write what the holders' versions come to; False if they cannot be merged."""
    in_dist_info = member.removeprefix(f"{holders[0].dist_info}/")
    if len(holders) == 1:
        entry = holders[0].members[member]
        with target.open("wb") as stream:
            stream.writelines(chunks_of(holders[0].archive, entry))
        target.chmod(0o755 if entry.external_attr >> 16 & 0o111 else 0o644)
        return True
    if in_dist_info == member:
        return False
    if in_dist_info == "METADATA":  # `rewrite` gives it the requirements of all
        return len({wheel.headers("METADATA").with_values(_REQUIRES, ()) for wheel in holders}) == 1
    if in_dist_info.startswith("sboms/") and member.endswith(".cdx.json"):
        merged = _merged_sboms([json.loads(wheel.read(in_dist_info)) for wheel in holders])
        target.write_text(json.dumps(merged, indent=1) + "\n")
        return True
    return False


def _merged_sboms(documents: Sequence[dict[str, Any]]) -> dict[str, Any]:
    def entries(name: str) -> Iterable[dict[str, Any]]:
        return (entry for document in documents for entry in document.get(name, ()))

    components = {entry.get("bom-ref", entry["name"]): entry for entry in entries("components")}
    needs: dict[str, dict[str, None]] = {}
    for entry in entries("dependencies"):
        needs.setdefault(entry["ref"], {}).update(dict.fromkeys(entry.get("dependsOn", ())))
    return documents[0] | {
        "components": list(components.values()),
        "dependencies": [{"ref": ref, "dependsOn": list(on)} for ref, on in needs.items()],
    }
