"""Two jobs must not share an id, nor write a file of the same name."""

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


def refuse_equal_file_names(jobs: Iterable[Job]) -> None:
    owners: dict[object, Job] = {}
    for job in jobs:
        tags = (job.tag or job.python, job.platform) if job.build == "wheel" else ()
        name = (job.path, job.local_version, tags)
        # Two stages may well build two distributions from one folder, told apart by these.
        inputs = repr((job.env, job.config_settings, job.before_all, job.before_build))
        for key in ((name, job.stage), (name, inputs)):
            if (first := owners.setdefault(key, job)) is not job:
                raise _clash(first, job)


def _clash(first: Job, second: Job) -> UsageError:
    label = f' with the label "{first.local_version}"' if first.local_version else ", with no label"
    if first.stage != second.stage:
        remedy = "give each stage its own `path` or `local-version`"
    elif first.torch == second.torch:
        template = "pt{torch}{cuda}" if first.torch else "{cuda}"
        remedy = f'tell them apart by a label: local-version = "{template}"'
    else:
        remedy = 'tell them apart by a label: local-version = "pt{torch_version}{cuda}"'
    return UsageError(
        f"jobs {first.id} and {second.id} would write the same file name{label}", next_step=remedy
    )
