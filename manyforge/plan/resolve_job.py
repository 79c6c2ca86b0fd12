"""From a draft to a job: defaults applied, placeholders filled in, the impossible refused."""

import re
from dataclasses import replace

from manyforge.errors import UsageError
from manyforge.model.job import CPU, CudaRuntime, Job, Tests, arch_of
from manyforge.plan import toolkits, torch_builds
from manyforge.plan.drafts import Draft
from manyforge.plan.facts import Facts, frameworks_in
from manyforge.plan.placeholders import NAMES, fill
from manyforge.settings.fields import image_name
from manyforge.settings.headers import with_framework_headers
from manyforge.settings.values import numbers

TORCH_LABEL = "pt{torch}{cuda}"


def complete(draft: Draft, needs: tuple[Draft, ...], facts: Facts, *, discovered: bool) -> Job:
    cell, settings = draft.cell, draft.settings
    toolkit = _toolkit(draft)
    frameworks = _frameworks(draft, discovered=discovered)
    job = Job(
        id=draft.id,
        stage=cell.stage,
        platform=cell.platform,
        python=cell.python,
        pythons=tuple(one for one in draft.pythons if all(need.serves(one) for need in needs)),
        cuda=cell.cuda,
        torch=cell.torch,
        needs=tuple(need.id for need in needs),
        toolkit=toolkit,
        gcc=_gcc(draft, toolkit),
        cuda_libs=_cuda_libs(draft, frameworks, facts) if toolkit else (),
        packages=settings.packages,
        path=settings.path,
        build=settings.build,
        include=settings.include,
        requires=settings.requires,
        config_settings=settings.config_settings,
        pass_env=settings.pass_env,
        gpu_archs=_gpu_archs(draft, toolkit) if toolkit else (),
        gpu_archs_promised=bool(toolkit and settings.gpu_archs),
        share_objects=settings.share_objects,
        timeout=settings.timeout,
        tag=settings.tag if settings.build == "wheel" else None,
        version_file=facts.version_file(cell.stage, settings) if settings.version_file else None,
        cuda_runtime=_cuda_runtime(draft, frameworks),
        repair_exclude=settings.repair_exclude,
        torch_stable_abi=settings.torch_stable_abi,
        has_cuda_sources=facts.project.sources.have_kernels(settings.path),
        frameworks=frameworks,
        max_size=settings.max_size,
        ignore_checks=settings.ignore_checks,
        tests=_tests(draft, facts),
    )
    return replace(
        job,
        image=_image(draft, job),
        torch_index=_torch_index(draft, job),
        env={name: fill(value, job, shell=False) for name, value in settings.env.items()},
        before_all=tuple(fill(line, job, shell=True) for line in settings.before_all),
        before_build=tuple(fill(line, job, shell=True) for line in settings.before_build),
        local_version=_label(draft, job),
    )


def _refuse(draft: Draft, cause: str, next_step: str) -> UsageError:
    return UsageError(f"job {draft.id}: {cause}", next_step=next_step)


def _for_this_cuda(draft: Draft) -> str:
    return f'an [[override]] with when = {{ cuda = "{draft.cell.cuda}" }} changes it for that CUDA'


def _toolkit(draft: Draft) -> str | None:
    cuda = draft.cell.cuda
    if cuda == CPU:
        return None
    toolkit = draft.settings.toolkit or cuda
    if numbers(toolkit)[0] != numbers(cuda)[0]:
        raise _refuse(
            draft,
            f'toolkit "{toolkit}" has another major version than cuda "{cuda}"',
            f"change `toolkit` or `cuda`; {_for_this_cuda(draft)}",
        )
    return toolkit


def _gcc(draft: Draft, toolkit: str | None) -> str | None:
    gcc = draft.settings.gcc
    if gcc and toolkit and not toolkits.accepts_gcc(toolkit, numbers(gcc)[0]):
        raise _refuse(
            draft,
            f"CUDA {toolkit} refuses GCC {gcc}: the newest that it accepts is "
            f"GCC {toolkits.describe(toolkit).newest_gcc}",
            f"lower `gcc`, or leave it out to get GCC {toolkits.default_gcc(toolkit)}",
        )
    return gcc or None


def _gpu_archs(draft: Draft, toolkit: str) -> tuple[str, ...]:
    for arch in draft.settings.gpu_archs:
        if not toolkits.accepts_arch(toolkit, arch):
            raise _refuse(
                draft,
                f'CUDA {toolkit} cannot compile for the GPU architecture "{arch}"; it knows '
                + ", ".join(toolkits.describe(toolkit).archs),
                f"change `gpu-archs` or `cuda`; {_for_this_cuda(draft)}",
            )
    # torch refuses architectures that are newer than its own CUDA.
    older = min(toolkit, draft.cell.cuda, key=numbers) if draft.cell.torch else toolkit
    return draft.settings.gpu_archs or toolkits.describe(older).usual_archs


def _frameworks(draft: Draft, *, discovered: bool) -> tuple[str, ...]:
    required = frameworks_in(draft.settings.requires)
    named = required if discovered or draft.settings.build == "wheel" else ()
    return tuple(dict.fromkeys(("torch", *named))) if draft.cell.torch else named


def _cuda_libs(draft: Draft, frameworks: tuple[str, ...], facts: Facts) -> tuple[str, ...]:
    settings = draft.settings
    said = "cuda_libs" in settings.model_fields_set
    libraries = settings.cuda_libs if said else facts.project.sources.libraries(settings.path)
    compiles = settings.build == "wheel" or settings.test_sdist or draft.cell.torch
    return with_framework_headers(libraries, frameworks if compiles else ())


def _cuda_runtime(draft: Draft, frameworks: tuple[str, ...]) -> CudaRuntime:
    chosen = draft.settings.cuda_runtime
    if chosen == "torch" and "torch" not in frameworks and draft.settings.build == "wheel":
        raise _refuse(
            draft,
            'cuda-runtime is "torch", but the stage does not build against torch',
            "set `torch`, or choose system, pip or bundle",
        )
    return chosen or ("torch" if draft.cell.torch else "system")


def _tests(draft: Draft, facts: Facts) -> Tests:
    settings = draft.settings
    grouped = facts.project.group_requirements(settings.path, settings.test_groups)
    return Tests(
        command="\n".join(filter(None, map(str.strip, settings.test))) or None,
        requires=tuple(dict.fromkeys(settings.test_requires + grouped)),
        extras=settings.test_extras,
        packages=settings.test_packages,
        with_sets=settings.test_with,
        sdist=settings.test_sdist,
    )


def _torch_index(draft: Draft, job: Job) -> str | None:
    if job.torch is None:
        return None
    usual = torch_builds.torch_index_for(job.torch, job.cuda, arch_of(job.platform))
    # What PyPI has of a torch newer than the table is a guess, which a named index overrules.
    if draft.settings.torch_index and (usual or torch_builds.is_newer_than_table(job.torch)):
        return _filled(draft, job, "torch-index", draft.settings.torch_index)
    return usual


def _filled(draft: Draft, job: Job, key: str, template: str) -> str:
    """For keys where a brace can only be a placeholder."""
    for name in re.findall(r"\{([^{}]*)\}", template):
        if name not in NAMES:
            known = ", ".join(f"{{{one}}}" for one in NAMES)
            raise _refuse(draft, f'{key}: "{{{name}}}" is no placeholder', f"choose from {known}")
        if name.startswith("torch") and job.torch is None:
            raise _refuse(
                draft,
                f'{key} uses "{{{name}}}", but the stage has no `torch`',
                f"set `{key}` in the table of the stage that has one",
            )
    return fill(template, job, shell=False)


def _image(draft: Draft, job: Job) -> str | None:
    try:
        return image_name(_filled(draft, job, "image", draft.settings.image)) or None
    except ValueError as error:
        raise _refuse(draft, f"image: {error}", "correct `image`") from None


def _label(draft: Draft, job: Job) -> str:
    if job.build == "sdist":
        return ""  # one serves every variant
    said = "local_version" in draft.settings.model_fields_set
    template = draft.settings.local_version if said or not job.torch else TORCH_LABEL
    filled = _filled(draft, job, "local-version", template).strip().removeprefix("+")
    parts = re.split(r"[._;-]", filled.lower()) if filled else []
    if not all(re.fullmatch(r"[a-z0-9]{1,100}", part) for part in parts):
        raise _refuse(
            draft,
            f'local-version "{template}" does not give a label that a version may have',
            'use letters, digits and single dots, as in "{cuda}.nightly"',
        )
    return ".".join(str(int(part)) if part.isdigit() else part for part in parts)
