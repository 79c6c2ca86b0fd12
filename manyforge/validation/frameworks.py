"""The frameworks that a trial installs beside a wheel, and what they need without saying so."""

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from manyforge.frameworks import Framework, frameworks_named
from manyforge.model.job import ValidationSpec
from manyforge.validation.facts import WheelFacts
from manyforge.wheels.requirements import required


def undeclared_requirements(spec: ValidationSpec, wheels: Sequence[WheelFacts]) -> Iterator[str]:
    """A binding often leaves its framework to the user, who has the one that it was built with."""
    for framework, from_stage in _installed(spec, wheels):
        yield from (*from_stage, *framework.also_imports)


def system_packages(spec: ValidationSpec, wheels: Sequence[WheelFacts]) -> set[str]:
    return {name for framework, _ in _installed(spec, wheels) for name in framework.also_links}


def _installed(
    spec: ValidationSpec, wheels: Sequence[WheelFacts]
) -> Iterator[tuple[Framework, list[str]]]:
    declared = {name for wheel in wheels for name in wheel.required_names}
    for framework in frameworks_named(spec.frameworks):
        from_stage = [
            str(requirement)
            for requirement in required(spec.built_with)
            if canonicalize_name(requirement.name) in framework.distributions
        ]
        if declared.intersection(framework.distributions):
            yield framework, []
        elif from_stage:
            yield framework, from_stage
