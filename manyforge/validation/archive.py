"""Validate an archive of libraries, such as libtorch's: load each, then build against them."""

import json
import pickle
import posixpath
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from manyforge.accelerators import vendor_libraries
from manyforge.accelerators.cuda.libraries import CUDA_LIBS, RUNTIME, library_name
from manyforge.checks.reading import read_subject
from manyforge.checks.subject import Subject
from manyforge.engines.protocol import Engine
from manyforge.errors import ForgeError
from manyforge.in_container.validation.request import ArchiveRequest
from manyforge.logs import Log
from manyforge.model.accelerator import CPU
from manyforge.model.image import ImageSpec
from manyforge.model.job import ValidationSpec
from manyforge.model.platform import BASELINES, PROCESSORS
from manyforge.model.results import Trial
from manyforge.plan.placeholders import fill
from manyforge.validation.facts import WheelFacts
from manyforge.validation.job import GpuUse, gpu_use, source_folder, unpack_source
from manyforge.validation.runtime import runtime_of
from manyforge.wheels.contents import WheelContents, WheelLibrary
from manyforge.wheels.names import parse_wheel_name
from manyforge.wheels.policy import policy_of
from manyforge.wheels.wheel import is_test_data

_LABEL = re.compile(r"cu1\d\d(?!\d)|(rocm|xpu)\d+\.\d+")


def archive_facts(file: Path) -> WheelFacts | None:
    """As those of a wheel with the same libraries. None if it has none, or is an sdist."""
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
    libraries = tuple(
        WheelLibrary(path=path, has_pyinit=False, needed=elf.needed, soname=elf.soname)
        for path, elf in sorted(found.items())
        if elf.processor == arch
    )
    needed = {name for one in libraries for name in one.needed}
    label = _LABEL.search(file.name)
    uses_gpu = subject.fatbins or vendor_libraries(needed)
    version = f"0+{label[0] if label else 'gpu' if uses_gpu else CPU}"
    contents = WheelContents(
        name=parse_wheel_name(f"archive-{version}-py3-none-{_oldest_tag(subject, arch)}.whl"),
        files=frozenset(subject.members),
        requires_dist=(),
        requires_python=None,
        top_level=(),
        libraries=libraries,
        outside_libraries=tuple(sorted(needed - {*map(posixpath.basename, subject.members)})),
        installed_size=sum(member.size for member in subject.members.values()),
        commands=(),
        scripts=(),
        programs={},
    )
    return WheelFacts(path=file, contents=contents)


def _oldest_tag(subject: Subject, arch: str) -> str:
    """An archive promises no baseline, so it is tried on the first that it could run on."""
    tags = [f"manylinux_{glibc.replace('.', '_')}_{arch}" for glibc in BASELINES]
    for tag in tags:
        policy = policy_of(tag)
        if policy and not any(any(policy.breaches(elf)) for elf in subject.loadable.values()):
            return tag
    return tags[-1]


@dataclass(frozen=True, kw_only=True)
class ArchiveValidation:
    engine: Engine
    archive: WheelFacts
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
            sandbox.put(pickle.dumps(request), work / "request.pickle")
            command = sandbox.module_command("validation.archive", str(work))
            if status := sandbox.run(command, log=self.log):
                raise ForgeError(
                    f"the validation of {file.name} ended ({status}) before it had a result",
                    next_step="its output says more; see that memory and disk space suffice",
                )
            answer = json.loads(sandbox.read(work / "trial.json"))
        return Trial(
            file=file.name,
            python="",
            status="failed" if answer["reason"] else "passed",
            ran=tuple(answer["ran"]),
            on_gpu=has_gpu and bool(test),
            reason=answer["reason"],
        )
