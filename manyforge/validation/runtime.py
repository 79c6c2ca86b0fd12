"""What a user's machine must supply for some wheels, and so all that their runtime image gets."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from manyforge.images.spec import ImageSpec, with_usual_pythons
from manyforge.model.job import Job
from manyforge.validation.facts import WheelFacts, outside_libraries
from manyforge.validation.frameworks import system_packages
from manyforge.wheels.cuda_libraries import is_driver, is_framework, library_name
from manyforge.wheels.linkage import may_be_excluded
from manyforge.wheels.policy import policy_of

_DRIVER = "libcuda.so.1"
_HEADERS_ONLY = ("-headers", "profiler-api", "nvml")
# In every image. Naming them would only give equal images different names.
_EVERYWHERE = re.compile(
    r"ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|nsl|anl|resolv|gcc_s|stdc\+\+|z)\.so\.\d+"
)


@dataclass(frozen=True, kw_only=True)
class Runtime:
    spec: ImageSpec
    system_libraries: tuple[str, ...]  # for the user's install notes
    has_system_cuda: bool
    links_driver: bool
    unexplained: tuple[str, ...]  # linked, and nothing is known to supply them


def runtime_of(stages: Sequence[tuple[Job, Sequence[WheelFacts]]]) -> Runtime:
    """The first stage is the one to try, and it needs the others. Each has its `cuda-runtime`."""
    job = stages[0][0]
    everyone = [wheel for _, wheels in stages for wheel in wheels]
    policy = policy_of(job.platform)
    cuda, allowed, driver, excluded, unexplained = (set[str]() for _ in range(5))
    for stage, wheels in stages:
        for soname in outside_libraries(wheels, everyone):
            if _EVERYWHERE.fullmatch(soname) or is_framework(soname):
                continue
            if is_driver(soname):
                driver.add(soname)
            elif library_name(soname) and stage.cuda_runtime == "system":
                cuda.add(soname)
            elif policy and policy.allows(soname):
                allowed.add(soname)
            elif may_be_excluded(soname, stage.repair_exclude):
                excluded.add(soname)
            else:
                unexplained.add(soname)
    spec = _spec(
        job, [stage for stage, _ in stages[1:]], everyone, cuda | allowed | (driver - {_DRIVER})
    )
    linked = set(map(library_name, cuda))
    opened = (name for name in spec.cuda_libs if name.partition("=")[0] not in linked)
    return Runtime(
        spec=spec,
        system_libraries=(*sorted(cuda | driver | excluded), *opened),
        has_system_cuda=bool(cuda or spec.cuda_libs),
        links_driver=_DRIVER in driver,
        unexplained=tuple(sorted(unexplained)),
    )


def expected_spec(job: Job, needed: Sequence[Job]) -> ImageSpec:
    """Before there is a wheel: most link the CUDA runtime and some of their `cuda-libs`."""
    majors = {stage.cuda.partition(".")[0] for stage in _on_system_cuda([job, *needed])}
    return _spec(job, needed, (), (f"libcudart.so.{major}" for major in majors - {"11"}))


def _on_system_cuda(stages: Iterable[Job]) -> list[Job]:
    return [stage for stage in stages if stage.toolkit and stage.cuda_runtime == "system"]


def _spec(
    job: Job, needed: Sequence[Job], wheels: Sequence[WheelFacts], libraries: Iterable[str]
) -> ImageSpec:
    stages = [job, *needed]
    named = {library for stage in _on_system_cuda(stages) for library in stage.cuda_libs}
    return ImageSpec(
        kind="runtime",
        arch=job.arch,
        pythons=with_usual_pythons(job.pythons),
        toolkit=next((stage.toolkit for stage in stages if stage.toolkit), None),
        cuda_libs=tuple(
            sorted(n for n in named if not n.partition("=")[0].endswith(_HEADERS_ONLY))
        ),
        packages=tuple(sorted({*job.tests.packages, *system_packages(job, wheels)})),
        libraries=tuple(sorted(libraries)),
    )
