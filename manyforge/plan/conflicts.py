"""Refusing jobs whose results could not be released together, before anything is built."""

from collections.abc import Iterable

from manyforge.errors import UsageError
from manyforge.model.job import Job
from manyforge.plan.drafts import Draft


def refuse_equal_ids(drafts: Iterable[Draft]) -> None:
    owners: dict[str, Draft] = {}
    for draft in drafts:
        if (first := owners.setdefault(draft.id, draft)) is not draft:
            raise UsageError(
                f'a job of stage "{first.cell.stage}" and one of stage "{draft.cell.stage}" '
                f"would both have the id {draft.id}",
                next_step="rename one stage, or take away one of two values that read alike",
            )


def refuse_labels_for_pypi(jobs: Iterable[Job]) -> None:
    for job in jobs:
        if (label := job.build.wheel.local_version) and "pypi" not in job.checks.ignore:
            raise UsageError(
                f'job {job.id} is bound for PyPI, which takes no version with a label ("{label}")',
                next_step='set local-version = "", and build for one `cuda` and one `torch`; '
                "or release to an index of your own",
            )


def refuse_equal_file_names(jobs: Iterable[Job]) -> None:
    owners: dict[object, Job] = {}
    for job in jobs:
        build, cell = job.build, job.cell
        tags = (build.wheel.tag or cell.python, cell.platform) if build.kind == "wheel" else ()
        name = (build.path, build.wheel.local_version, tags)
        # Two stages may well build two distributions from one folder, told apart by these.
        inputs = repr((build.env, build.config_settings, build.before_all, build.before_build))
        for key in ((name, cell.stage), (name, inputs)):
            if (first := owners.setdefault(key, job)) is not job:
                raise _clash(first, job)


def _clash(first: Job, second: Job) -> UsageError:
    version = first.build.wheel.local_version
    label = f' with the label "{version}"' if version else ", with no label"
    if first.cell.stage != second.cell.stage:
        remedy = "give each stage its own `path` or `local-version`"
    elif first.cell.torch == second.cell.torch:
        template = "pt{torch}{cuda}" if first.cell.torch else "{cuda}"
        remedy = f'tell them apart by a label: local-version = "{template}"'
    else:
        remedy = 'tell them apart by a label: local-version = "pt{torch_version}{cuda}"'
    return UsageError(
        f"jobs {first.id} and {second.id} would write the same file name{label}", next_step=remedy
    )
