"""Whether a wheel may be given other tags."""

from pathlib import Path

from manyforge.checks import identity, linux, python_tags
from manyforge.checks.expected import Expected
from manyforge.checks.reading import read_subject
from manyforge.checks.run import Check, findings_of
from manyforge.errors import ForgeError
from manyforge.wheels.names import WheelName
from manyforge.wheels.retag import Retag


def require_true_tags(wheel: Path, name: WheelName, retag: Retag) -> None:
    """Judge the tags that `retag` sets. A label promises nothing, so it takes no unpacking."""
    checks: list[Check] = []
    if retag.pythons or retag.abis:
        checks += [python_tags.python_tag, python_tags.stable_abi]
    if retag.platforms:
        checks += [linux.platform_tag, linux.symbol_versions]
    if not checks:
        return
    subject = read_subject(wheel, hashed=False)
    subject.name = name
    for finding in findings_of(
        [identity.archive, linux.elf_structure, *checks], subject, Expected()
    ):
        if finding.severity == "error":
            reason = f"{finding.path} {finding.message}".lstrip()
            raise ForgeError(
                f"{wheel.name} cannot become {name}: {reason}",
                next_step="keep the tags that it has, or build it for the ones that you want",
            )
