"""Validate an archive of libraries, such as libtorch's: load each, then build against them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from manyforge.accelerators import accelerator_of_label, vendor_libraries
from manyforge.accelerators.cuda.libraries import CUDA_LIBS, RUNTIME, library_name
from manyforge.binaries.elf import Elf
from manyforge.checks.reading import read_subject
from manyforge.checks.subject import Subject
from manyforge.engines.calling import call
from manyforge.engines.protocol import Engine
from manyforge.in_container.validation.request import ArchiveAnswer, ArchiveRequest
from manyforge.logs import Log
from manyforge.model.accelerator import NO_ACCELERATOR
from manyforge.model.cell import Cell
from manyforge.model.image import ImageSpec
from manyforge.model.job import ValidationSpec
from manyforge.model.platform import PLATFORMS, PROCESSORS, Platform, this_platform
from manyforge.model.results import Trial
from manyforge.model.versions import USUAL_PYTHONS
from manyforge.plan.placeholders import fill
from manyforge.validation.job import GpuUse, gpu_use, source_folder, unpack_source
from manyforge.validation.local_wheel import LocalWheel
from manyforge.validation.runtime import runtime_of
from manyforge.validation.subjects import inferred_runtime, likely_accelerator
from manyforge.wheels.policy import policy_of
from manyforge.wheels.wheel import is_test_data


def read_archive(file: Path) -> LocalWheel | None:
    """Keep the libraries for its main processor. Return None if it has none, or is an sdist."""
    subject = read_subject(file, hashed=False)
    found = {
        path: elf
        for path, elf in subject.loadable.items()
        if elf.kind == "library" and elf.processor in PROCESSORS
        if not is_test_data(path) and "stubs" not in path.split("/")
    }
    if subject.kind != "libraries" or subject.damage or not found:
        return None
    ((arch, _),) = Counter(elf.processor for elf in found.values()).most_common(1)
    own = {path for path, elf in found.items() if elf.processor == arch}
    return LocalWheel(path=file, contents=subject.without_binaries(subject.binaries.keys() - own))


def archive_spec(archive: LocalWheel) -> ValidationSpec:
    """An archive has no metadata, so its file name and its libraries decide how it is tried."""
    contents = archive.contents
    outside = set(contents.outside_libraries)
    needed = {name for library in contents.libraries for name in library.needed}
    has_device_code = isinstance(contents, Subject) and contents.fatbins
    labelled = accelerator_of_label(contents.file)
    if labelled and labelled.uses_gpu:
        accelerator = labelled
    elif has_device_code or vendor_libraries(needed):
        accelerator = likely_accelerator("", "", outside)
    else:
        accelerator = NO_ACCELERATOR
    platform = _oldest_platform(list(contents.loadable.values()))
    return ValidationSpec(
        cell=Cell(
            stage="archive", platform=platform, python=USUAL_PYTHONS[0], accelerator=accelerator
        ),
        pythons=USUAL_PYTHONS,
        runtime=inferred_runtime(archive, accelerator, outside),
    )


def _oldest_platform(libraries: Sequence[Elf]) -> Platform:
    """An archive promises no baseline, so it is tried on the first that it could run on."""
    offered = [platform for platform in PLATFORMS if platform.arch == libraries[0].processor]
    offered.sort(key=lambda platform: platform != this_platform())
    for platform in offered:
        policy = policy_of(platform.tag)
        if policy and not any(any(policy.breaches(elf)) for elf in libraries):
            return platform
    return offered[-1]


@dataclass(frozen=True, kw_only=True)
class ArchiveValidation:
    engine: Engine
    archive: LocalWheel
    spec: ValidationSpec
    source: Path | None
    gpu: GpuUse
    log: Log

    def run(self) -> Trial:
        runtime = runtime_of(self.spec, [self.archive], ())
        trial = self._in(runtime.image, test=None)
        if trial.status == "passed" and (test := self.spec.tests.command):
            image = self._with_compilers(runtime.image) if self.engine.isolated else runtime.image
            tested = self._in(image, test)
            trial = replace(tested, ran=(*trial.ran, *tested.ran))
        return replace(
            trial,
            system_libraries=runtime.system_libraries,
            installed_size=self.archive.contents.installed_size,
        )

    def _with_compilers(self, runtime: ImageSpec) -> ImageSpec:
        linked = {name for name in map(library_name, runtime.libraries) if name in CUDA_LIBS}
        named = {text.partition("=")[0] for text in runtime.cuda_libs}
        cuda_libs = tuple(sorted({*runtime.cuda_libs, *(linked - named - {RUNTIME})}))
        return replace(runtime, kind="build", cuda_libs=cuda_libs, libraries=())

    def _in(self, wanted: ImageSpec, test: str | None) -> Trial:
        image, file = self.engine.image(wanted, self.log), self.archive.path
        has_gpu = gpu_use(self.engine, self.spec.cell, self.gpu) != "off"
        with self.engine.sandbox(image, name="validate-archive", gpu=has_gpu) as sandbox:
            work, project = sandbox.work, source_folder(sandbox)
            sandbox.put(file, work / "archive")
            if self.source and test:
                unpack_source(self.source, self.engine, sandbox, self.log)
            request = ArchiveRequest(
                archive=str(work / "archive"),
                # An image's tool Python has libraries of its own in reach.
                interpreter=image.pythons["3.12"] if self.engine.isolated else image.tool_python,
                libraries=() if test else self.archive.libraries(),
                test=test and fill(test, self.spec.cell, (), shell=True, project=project),
                has_gpu=has_gpu,
                driver_stub=image.driver_stub,
                isolated=self.engine.isolated,
            )
            what = f"the validation of {file.name}"
            answer = call(
                sandbox, "validation.archive", request, ArchiveAnswer, what=what, log=self.log
            )
        return Trial(
            file=file.name,
            python="",
            status="failed" if answer.reason else "passed",
            ran=answer.ran,
            on_gpu=has_gpu and bool(test),
            reason=answer.reason,
        )
