"""How to try a wheel that comes without a manifest, from what the wheel itself tells."""

import re
from collections.abc import Sequence

from manyforge.accelerators import accelerator_of
from manyforge.accelerators.cuda.libraries import LIBRARIES, cuda_major_of, library_name
from manyforge.frameworks import FRAMEWORKS, framework_of
from manyforge.model.accelerator import CPU
from manyforge.model.cell import Cell
from manyforge.model.expected import CudaRuntime
from manyforge.model.job import RuntimeNeeds, ValidationSpec
from manyforge.model.platform import PLATFORMS, this_platform
from manyforge.model.versions import USUAL_PYTHONS
from manyforge.validation.facts import WheelFacts, outside_libraries

# A library built with one minor version runs on the later ones.
_CUDA_OF_MAJOR = {11: "11.8", 12: "12.8", 13: "13.0"}
_USUAL_MAJOR = 12


def inferred_spec(wheel: WheelFacts, beside: Sequence[WheelFacts]) -> ValidationSpec:
    outside = outside_libraries([wheel], beside)
    frameworks = tuple(sorted(set(filter(None, map(framework_of, outside)))))
    accelerator = accelerator_of(_cuda(wheel, outside_libraries([wheel, *beside], ())))
    platforms = (one for one in (this_platform(), *PLATFORMS) if wheel.runs_on(one.arch))
    own = {
        f"3.{found[1]}" + ("t" if tag.abi.endswith("t") else "")
        for tag in wheel.tags
        if (found := re.fullmatch(r"cp3(\d+)", tag.interpreter)) and int(found[1]) >= 8
    }
    pythons = tuple(filter(wheel.serves, (*USUAL_PYTHONS, *sorted(own - {*USUAL_PYTHONS}))))
    return ValidationSpec(
        cell=Cell(
            stage=wheel.name,
            platform=next(platforms, this_platform()),
            python=(pythons or USUAL_PYTHONS)[0],
            accelerator=accelerator,
        ),
        pythons=pythons or USUAL_PYTHONS[-1:],
        runtime=RuntimeNeeds(toolkit=accelerator, cuda_runtime=_runtime(wheel, outside)),
        frameworks=frameworks,
        built_with=tuple(FRAMEWORKS[name].distributions[0] for name in frameworks),
    )


def _cuda(wheel: WheelFacts, outside: set[str]) -> str:
    label = wheel.label
    if found := re.search(r"cu(1\d)(\d)(?!\d)", label):
        return f"{found[1]}.{found[2]}"
    if CPU in label and not any(map(library_name, outside)):
        return CPU
    named = re.search(r"(?:cu|cuda)(1\d)", f"{wheel.name} {label}")
    majors = [*filter(None, map(cuda_major_of, outside)), *([int(named[1])] if named else [])]
    major = max(majors, default=_USUAL_MAJOR)
    return _CUDA_OF_MAJOR.get(major, f"{major}.0")


def _runtime(wheel: WheelFacts, outside: set[str]) -> CudaRuntime:
    if "torch" in map(framework_of, outside):
        return "torch"
    packages = {library.package for library in LIBRARIES.values()} | {"cuda-toolkit"}
    declared = {re.sub(r"-cu\d+$", "", name) for name in wheel.required_names}
    return "pip" if packages & declared else "system"
