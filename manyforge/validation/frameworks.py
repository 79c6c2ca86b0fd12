"""The frameworks that a trial installs beside a wheel, and what they need without saying so."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from manyforge.model.job import Job
from manyforge.validation.facts import WheelFacts
from manyforge.wheels.requirements import required


@dataclass(frozen=True)
class Framework:
    distributions: tuple[str, ...]  # the usual one first
    also_imports: tuple[str, ...] = ()  # from PyPI
    also_links: tuple[str, ...] = ()  # from conda-forge


FRAMEWORKS = {
    "torch": Framework(("torch",)),
    "jax": Framework(("jax", "jaxlib")),
    "paddle": Framework(("paddlepaddle-gpu", "paddlepaddle"), ("setuptools",), ("libgomp",)),
}


def undeclared_requirements(job: Job, wheels: Sequence[WheelFacts]) -> Iterator[str]:
    """A binding often leaves its framework to the user, who has the one that it was built with."""
    for framework, from_stage in _installed(job, wheels):
        yield from (*from_stage, *framework.also_imports)


def system_packages(job: Job, wheels: Sequence[WheelFacts]) -> set[str]:
    return {name for framework, _ in _installed(job, wheels) for name in framework.also_links}


def _installed(job: Job, wheels: Sequence[WheelFacts]) -> Iterator[tuple[Framework, list[str]]]:
    declared = {name for wheel in wheels for name in wheel.required_names}
    for name in job.frameworks:
        framework = FRAMEWORKS.get(name, Framework((name,)))
        from_stage = [
            str(requirement)
            for requirement in required(job.requires)
            if canonicalize_name(requirement.name) in framework.distributions
        ]
        if declared.intersection(framework.distributions):
            yield framework, []
        elif from_stage:
            yield framework, from_stage
