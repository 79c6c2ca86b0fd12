"""One job's build, from the copied source to the finished file: `build WORK_FOLDER`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from manyforge.errors import ForgeError
from manyforge.guest import sdist
from manyforge.guest.backend import Backend, Kind, declared_requirements
from manyforge.guest.commands import Variables, step
from manyforge.guest.edits import edit_source
from manyforge.guest.environment import Environment
from manyforge.guest.order import (
    OBJECTS_IN,
    OBJECTS_OUT,
    OUTCOME_FILE,
    OUTPUT_FOLDER,
    Order,
    Outcome,
    read_order,
)
from manyforge.guest.shim.report import CompileSummary, summarize
from manyforge.guest.shim.setup import ShimSettings, install_shims, remove_shims
from manyforge.guest.shim.transfer import export_used, import_entries
from manyforge.guest.toolchain import confirm_toolkit, confirm_torch
from manyforge.guest.variables import build_variables
from manyforge.results import Failure
from manyforge.wheels.contents import read_contents
from manyforge.wheels.finish import finish_wheel


@dataclass(frozen=True)
class Workshop:
    order: Order
    variables: Variables
    environment: Environment

    @property
    def folder(self) -> Path:
        return Path(self.order.project, self.order.job.path)


def _shim_settings(order: Order) -> ShimSettings:
    return ShimSettings(
        cache=Path(order.caches, "objects"),
        work=Path(order.work, "shim"),
        python=order.interpreter,
        share_objects=order.job.share_objects,
        verify_sharing=order.options.verify_sharing,
        namespace=order.options.namespace,
        slots=order.budget.compilers,
        spare_slots=order.budget.spare,
    )


@contextmanager
def workshop(order: Order) -> Iterator[Workshop]:
    """An empty environment, and shims in place of the compilers."""
    Environment(order, build_variables(order, {})).create()
    settings = _shim_settings(order)
    try:
        variables = build_variables(order, install_shims(settings))
        if (objects := Path(order.work, OBJECTS_IN)).exists():
            import_entries(settings, objects)
        yield Workshop(order, variables, Environment(order, variables))
    finally:
        remove_shims(settings)


def prepare(shop: Workshop) -> None:
    order = shop.order
    own = ["pip", *order.job.requires, *order.needed_wheels]
    shop.environment.install([*own, *declared_requirements(shop.folder)])
    if order.job.before_all or order.job.before_build:
        step("before-build")
    edit_source(order, shop.variables)


def _make(shop: Workshop, kind: Kind, folder: Path) -> tuple[Path, Outcome]:
    order = shop.order
    shop.environment.install(declared_requirements(folder))  # the edits may have changed them
    backend = Backend(folder, order, shop.variables)
    shop.environment.install(backend.requirements(kind))
    tools = confirm_toolkit(order.job, shop.variables)
    confirm_torch(order, shop.variables)
    made = backend.build(kind, Path(order.work, "raw"))
    abi = confirm_torch(order, shop.variables)  # again: a setup.py can call pip
    return made, Outcome(tools=tools, requirements=shop.environment.versions(), torch_cxx11_abi=abi)


def build(shop: Workshop) -> Outcome:
    order, folder = shop.order, shop.folder
    output = Path(order.work, OUTPUT_FOLDER)
    output.mkdir(exist_ok=True)
    step("build")
    if order.options.via_sdist:
        folder = sdist.replace_source(Path(order.project), _make(shop, "sdist", folder)[0])
    elif order.job.build == "sdist":
        made, outcome = _make(shop, "sdist", folder)
        return replace(outcome, files=(sdist.normalise(made, output, order.options.epoch).name,))
    made, outcome = _make(shop, "wheel", folder)
    step("repair")
    wheel = finish_wheel(
        made,
        output,
        order.job,
        needed_wheels=[Path(path) for path in order.needed_wheels],
        site_packages=order.site_packages,
        epoch=order.options.epoch,
        log=print,
    )
    return replace(outcome, files=(wheel.name,))


def _warnings(order: Order, outcome: Outcome, summary: CompileSummary) -> Iterator[str]:
    for flag in summary.native_flags:
        yield f"the build passes {flag}, so the wheel may crash on other processors"
    wheels = [Path(order.work, OUTPUT_FOLDER, name) for name in outcome.files if ".whl" in name]
    if not summary.calls and any(read_contents(wheel).libraries for wheel in wheels):
        yield (
            "the wheel holds native code, but no C, C++ or CUDA compiler ran; if the project "
            "downloads a released wheel, set its force-build variable in `env`"
        )


def _with_compiles(order: Order, outcome: Outcome) -> Outcome:
    settings = _shim_settings(order)
    summary = summarize(settings.work)
    if order.options.export_objects:
        export_used(settings, Path(order.work, OBJECTS_OUT))
    if summary.mismatches:
        cause = f"a shared object differs from a fresh compile: {', '.join(summary.mismatches)}"
        outcome = Outcome(failure=Failure(cause=cause, next_step="set `share-objects = false`"))
    return replace(
        outcome,
        compiles=summary.stats,
        compiler_killed=summary.killed,
        warnings=tuple(_warnings(order, outcome, summary)),
    )


def main(work: str) -> None:
    order = read_order(work)
    try:
        step("environment")
        with workshop(order) as shop:
            prepare(shop)
            outcome = build(shop)
    except ForgeError as error:
        outcome = Outcome(failure=Failure(cause=error.cause, next_step=error.next_step))
    Path(work, OUTCOME_FILE).write_text(json.dumps(asdict(_with_compiles(order, outcome))))


if __name__ == "__main__":
    main(sys.argv[1])
