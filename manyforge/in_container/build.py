"""One job's build, from the copied source to the finished file."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from manyforge.accelerators.cuda import Cuda
from manyforge.compilers.cache.transfer import import_entries
from manyforge.compilers.config import Config
from manyforge.compilers.install import (
    install_shims,
    remove_shims,
    shim_toolkits,
)
from manyforge.compilers.report import CompileSummary, summarize
from manyforge.compilers.slicing.shares import SLICE_VARIABLE
from manyforge.errors import ForgeError
from manyforge.in_container.backend import (
    Kind,
    declared_requirements,
    normalise_sdist,
    replace_source,
    uses_setuptools,
)
from manyforge.in_container.caches import objects_fit
from manyforge.in_container.commands import Variables, step
from manyforge.in_container.edits import edit_source
from manyforge.in_container.environment import Virtualenv
from manyforge.in_container.link_maps import has_maps, mapping_variables, static_libraries
from manyforge.in_container.linking import links_allowed
from manyforge.in_container.observing import unrecorded_files, with_compiles
from manyforge.in_container.precompiling import precompile
from manyforge.in_container.pretend_gpu import pretend_gpus, pretend_to_torch
from manyforge.in_container.python_hooks import hook_variables, install_hooks
from manyforge.in_container.reporting import Reporter
from manyforge.in_container.request import (
    OBJECTS_IN,
    OUTPUT_FOLDER,
    BuildOutcome,
    BuildRequest,
)
from manyforge.in_container.serving import serve
from manyforge.in_container.settling import (
    SHIM_FOLDER,
    PythonExcluded,
    settled_backend,
    with_settled,
)
from manyforge.in_container.slicing import compile_slice
from manyforge.in_container.toolchain import confirm_toolkit, confirm_torch
from manyforge.in_container.variables import build_variables, with_interpreters_flags
from manyforge.in_container.watcher import watching
from manyforge.model.build_checks import Observed
from manyforge.model.results import Failure
from manyforge.wheels.contents import read_contents
from manyforge.wheels.finish import finish_wheel
from manyforge.wheels.windows import finish_windows_wheel


@dataclass(frozen=True)
class BuildEnvironment:
    request: BuildRequest
    variables: Variables
    environment: Virtualenv

    @property
    def folder(self) -> Path:
        return Path(self.request.project, self.request.spec.path)


def _shim_config(request: BuildRequest) -> Config:
    spec, toolkit = request.spec, request.spec.image.toolkit
    same_names = {name: value for name, value in vars(spec).items() if name in Config._fields}
    nvcc_archs = spec.gpu_archs if isinstance(toolkit, Cuda) else ()
    return Config(
        cache=f"{request.caches}/objects",
        work=f"{request.work}/{SHIM_FOLDER}",
        python=str(request.interpreter),
        verify_sharing=request.options.verify_sharing,
        namespace=request.options.namespace,
        slots=request.budget.compilers,
        frugal=request.budget.frugal,
        costs=request.options.costs,
        clangs=toolkit.clangs,
        gpu_listers=toolkit.gpu_listers(spec.gpu_archs) if spec.pretend_gpu else {},
        secrets=[os.environ[name] for name in spec.pass_env if name in os.environ],
        **same_names,
    )._replace(gpu_archs=nvcc_archs, pretend_gpu=spec.pretend_gpu and bool(nvcc_archs))


@contextmanager
def _shims(request: BuildRequest, config: Config) -> Iterator[dict[str, str]]:
    """Yield their variables. Windows has no shims, so there only torch is told of GPUs."""
    if request.is_windows:
        yield pretend_to_torch(config.gpu_archs) if config.pretend_gpu else {}
        return
    try:
        own = install_shims(config) | mapping_variables(request)
        if config.pretend_gpu:
            own |= pretend_gpus(config, request.spec.image.toolkit.version)
        yield own
    finally:
        remove_shims(config)


def _shim_new_toolkits(request: BuildRequest) -> None:
    if not request.is_windows:
        shim_toolkits(_shim_config(request))


@contextmanager
def build_environment(request: BuildRequest) -> Iterator[BuildEnvironment]:
    """An empty environment, and shims in place of the compilers."""
    Virtualenv(request, build_variables(request, {})).create()
    config = _shim_config(request)
    Path(config.work).mkdir(exist_ok=True)
    with _shims(request, config) as own:
        install_hooks(request.site_packages)
        variables = build_variables(request, own | hook_variables(config, request.project))
        if (objects := Path(request.work, OBJECTS_IN)).exists():
            import_entries(config.cache, objects)
        yield BuildEnvironment(request, variables, Virtualenv(request, variables))


def prepare(building: BuildEnvironment) -> None:
    request = building.request
    own = ["pip", *request.spec.requires, *request.needed_wheels]
    own += ["ninja"] * request.is_windows  # every image has it
    building.environment.install([*own, *declared_requirements(building.folder)])
    precompile(request, building.variables)
    _shim_new_toolkits(request)
    if request.spec.before_all or request.spec.before_build:
        step("before-build")
    edit_source(request, building.variables)


def _make(building: BuildEnvironment, kind: Kind, folder: Path) -> tuple[Path, BuildOutcome]:
    request, install = building.request, building.environment.install
    install(declared_requirements(folder))  # the edits may have changed them
    flags = with_interpreters_flags(request, building.variables) if uses_setuptools(folder) else {}
    backend = settled_backend(folder, request, {**building.variables, **flags}, kind, install)
    _shim_new_toolkits(request)
    tools = confirm_toolkit(request.spec, building.variables)
    confirm_torch(request, building.variables)
    began = time.time_ns()
    made = backend.build(kind, Path(request.work, "raw"))
    abi = confirm_torch(request, building.variables)  # again: a setup.py can call pip
    return made, BuildOutcome(
        tools=tools,
        requirements=building.environment.versions(),
        observed=Observed(
            torch_cxx11_abi=abi,
            in_environment=tuple(unrecorded_files(request.site_packages, began)),
        ),
        interventions={"interpreter-flags": ", ".join(flags)} if flags else {},
    )


def build(building: BuildEnvironment) -> BuildOutcome:
    request, folder = building.request, building.folder
    output = Path(request.work, OUTPUT_FOLDER)
    output.mkdir(exist_ok=True)
    step("build")
    if share := request.options.slice:
        sliced = replace(building, variables={**building.variables, SLICE_VARIABLE: share})
        compile_slice(_shim_config(request).work, partial(_make, sliced, "wheel", folder))
        return BuildOutcome()
    if request.options.via_sdist:
        folder = replace_source(Path(request.project), _make(building, "sdist", folder)[0])
    elif request.spec.kind == "sdist":
        made, outcome = _make(building, "sdist", folder)
        return replace(outcome, files=(normalise_sdist(made, output, request.options.epoch).name,))
    made, outcome = _make(building, "wheel", folder)
    step("repair")
    finish = (
        partial(finish_windows_wheel, variables=building.variables)
        if request.is_windows
        else partial(finish_wheel, linked_into=partial(static_libraries, request))
    )
    wheel = finish(
        made,
        output,
        request.spec,
        needed_wheels=[Path(path) for path in request.needed_wheels],
        site_packages=request.site_packages,
        epoch=request.options.epoch,
        log=print,
    )
    return replace(outcome, files=(wheel.name,))


def _warnings(request: BuildRequest, outcome: BuildOutcome) -> Iterator[str]:
    is_native = any(file.endswith(".whl") and "-none-any" not in file for file in outcome.files)
    if request.spec.wheel.sbom and is_native and not has_maps(request):
        yield "no link went through GCC, so the SBOM lists no static libraries"
    toolkit = request.spec.image.toolkit.version
    if (static := outcome.tools.get("cuda-static", toolkit)) != toolkit:
        yield (
            f"conda-forge has no static libraries for CUDA {toolkit}, so those of {static} were "
            f"linked; PTX from them needs a driver for CUDA {static}"
        )


def _of_mended_faults(summary: CompileSummary) -> Iterator[str]:
    if files := summary.interventions.get("relative-paths"):
        yield f"setup.py names {files} by absolute paths, which fail under pip; make them relative"
    for source, headers in sorted(summary.lacked.items()):
        lines = ", ".join(f"`#include <{header}>`" for header in headers)
        yield f"{Path(source).name} compiled only on a second try with {lines}; add that to it"


def _observed(request: BuildRequest, outcome: BuildOutcome, summary: CompileSummary) -> Observed:
    wheels = [Path(request.work, OUTPUT_FOLDER, name) for name in outcome.files if ".whl" in name]
    wheel = read_contents(wheels[0]) if wheels else None
    lost = (path for path in outcome.observed.in_environment if wheel and path not in wheel.files)
    so_far = replace(outcome.observed, in_environment=tuple(lost))
    so_far = with_settled(so_far, request, wheel)
    return with_compiles(so_far, summary, request.project, wheel)


def _completed(request: BuildRequest, outcome: BuildOutcome) -> BuildOutcome:
    summary = summarize(_shim_config(request).work)
    if summary.mismatches:
        cause = f"a shared object differs from a fresh compile: {', '.join(summary.mismatches)}"
        outcome = BuildOutcome(
            failure=Failure(cause=cause, next_step="set `share-objects = false`")
        )
    if changed := ", ".join(summary.changed_meanings):
        cause = f"with less of torch's headers, the code differs from a plain compile's: {changed}"
        next_step = "set `lean-headers = false`"
        outcome = BuildOutcome(failure=Failure(cause=cause, next_step=next_step))
    has_added = bool(summary.stats.compiled or summary.stats.same_text)
    return replace(
        outcome,
        compiles=summary.stats,
        failure=outcome.failure and (summary.too_large or outcome.failure),
        compiler_killed=summary.killed,
        compiler_retried=summary.has_retried,
        asked_for_gpu=summary.asked_for_gpu,
        objects_fit=has_added and objects_fit(Path(request.caches, "objects")),
        warnings=(*_warnings(request, outcome), *_of_mended_faults(summary)),
        observed=_observed(request, outcome, summary),
        interventions={**outcome.interventions, **summary.interventions},
    )


def main(request: BuildRequest) -> BuildOutcome:
    with links_allowed(request.environment):
        return _outcome(request)


def _outcome(request: BuildRequest) -> BuildOutcome:
    try:
        step("environment")
        call_log = Path(_shim_config(request).call_log)
        watched = watching(call_log, request.spec.gpu_archs, Reporter(request.options).read)
        with build_environment(request) as building, watched:
            prepare(building)
            outcome = build(building)
    except PythonExcluded as excluded:
        print(f"manyforge: {excluded.cause}", flush=True)
        outcome = BuildOutcome()
    except ForgeError as error:
        outcome = BuildOutcome(failure=Failure(cause=error.cause, next_step=error.next_step))
    return _completed(request, outcome)


if __name__ == "__main__":
    serve(main)
