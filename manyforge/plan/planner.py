"""From a project's folder to its plan. Nothing here needs Docker or the network."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from manyforge.errors import UsageError
from manyforge.frameworks import FRAMEWORKS
from manyforge.model.job import Job, LeftOut, Plan, Selection, with_needs
from manyforge.plan import notices
from manyforge.plan.combining import combined
from manyforge.plan.drafts import Draft, draft_stage
from manyforge.plan.explaining import explained
from manyforge.plan.facts import Facts
from manyforge.plan.locating import locate
from manyforge.plan.matrix import MOST_JOBS, check_size, too_many
from manyforge.plan.needs import Needs
from manyforge.plan.resolve_job import resolve_job
from manyforge.plan.settings_digest import settings_digest
from manyforge.plan.stages import ResolvedStage, resolve_stages
from manyforge.project.gaps import collecting_gaps
from manyforge.project.layout import CORE_STAGE
from manyforge.settings.fields import suggestion, usual_stage_name
from manyforge.settings.file import AXES, read_flags, read_settings
from manyforge.settings.model import Settings


def plan_project(project: Path, selection: Selection, *, config: Path | None = None) -> Plan:
    settings, remarks = read_settings(project, config)
    return plan_settings(settings, selection, project, remarks)


def _refuse_equal_ids(drafts: Iterable[Draft]) -> None:
    owners: dict[str, Draft] = {}
    for draft in drafts:
        if (first := owners.setdefault(draft.id, draft)) is not draft:
            raise UsageError(
                f'a job of stage "{first.cell.stage}" and one of stage "{draft.cell.stage}" '
                f"would both have the id {draft.id}",
                next_step="rename one stage, or take away one of two values that read alike",
            )


def plan_settings(
    settings: Settings, selection: Selection, tree: Path, remarks: Iterable[str] = ()
) -> Plan:
    """The layout and the sources are those in `tree`, wherever the settings come from."""
    with collecting_gaps() as gaps:
        plan = _plan(settings, selection, tree, remarks)
    return replace(plan, notices=(*plan.notices, *notices.about_gaps(gaps)))


def _plan(settings: Settings, selection: Selection, tree: Path, remarks: Iterable[str]) -> Plan:
    asked = read_flags(selection)
    located = locate(settings, asked, tree)
    flags = located.flags
    stages = resolve_stages(located.settings, flags, located.tree)
    skipped = _skipped(selection.skip, stages)
    check_size(stages.values())
    facts = Facts(located, stages)
    drafts, dropped = _draft(stages, flags, facts)
    if not all(_matched(selection.only, drafts).values()):
        facts.keeps_every_cell = True
        drafts, dropped = _draft(stages, flags, facts)
    for name in stages.keys() & skipped:
        dropped[name].insert(0, LeftOut(stage=name, reason="skipped by a flag"))
    left_out = [one for name in stages for one in dropped[name][: 1 if name in skipped else None]]

    wanted = [draft for draft in drafts if draft.cell.stage not in skipped]
    if not wanted:
        raise _nothing_to_build(left_out)
    if len(wanted) > MOST_JOBS:
        raise too_many(f"{len(wanted):,} jobs")
    _refuse_equal_ids(drafts)
    # All of them, so that each shard of a faulty matrix is refused, and not only their merge.
    jobs = _complete(wanted, Needs(drafts, dropped), stages, facts)
    wholes = {draft.id: draft.whole_id for draft in drafts}
    jobs = combined(jobs, {id: whole for id, whole in wholes.items() if id != whole})
    _refuse_equal_file_names(jobs[draft.whole_id] for draft in wanted)
    refuse_labels_for_pypi(job for job in jobs.values() if job.checks.for_pypi)

    chosen = {wholes[id] for id in _matching(selection.only, wanted, drafts)}
    chosen.update(with_needs(chosen, jobs))
    digest = settings_digest(settings, asked, stages.values())
    ids = (id for id in dict.fromkeys(wholes.values()) if id in chosen)
    ordered = [replace(jobs[id], settings_digest=digest) for id in ids]
    built = tuple(job for job in ordered if job.cell.stage not in skipped)
    narrowed = any(getattr(flags, axis) for axis in AXES if axis != "platform")
    said = (
        *remarks,
        *notices.discovery(stages, has_settings=bool(settings.model_fields_set)),
        *notices.defaults(built, stages),
        *(() if narrowed else notices.idle_rules(stages.values(), facts)),
        *notices.unused_overrides(draft for draft in wanted if draft.whole_id in chosen),
        *notices.other_vendors_archs(draft for draft in wanted if draft.whole_id in chosen),
        *notices.about_jobs([part for job in built for part in job.parts or (job,)]),
    )
    return Plan(
        jobs=built,
        left_out=tuple(left_out),
        borrowed=tuple(job for job in ordered if job.cell.stage in skipped),
        notices=tuple(dict.fromkeys(said)),
        guesses=(*located.guesses, *explained(built, stages, facts)),
        root=located.root,
    )


def _skipped(names: Iterable[str], stages: Mapping[str, ResolvedStage]) -> set[str]:
    skipped = set()
    for name in names:
        clean = usual_stage_name(name)
        # One command line with --no-jax may serve projects with and without that stage.
        if clean not in (*stages, CORE_STAGE, *FRAMEWORKS):
            raise UsageError(
                f'--skip: there is no stage "{name}"', next_step=suggestion(clean, stages)
            )
        skipped.add(clean)
    return skipped


def _draft(
    stages: Mapping[str, ResolvedStage], flags: Settings, facts: Facts
) -> tuple[list[Draft], dict[str, list[LeftOut]]]:
    drafts, dropped = [], {}
    for name, stage in stages.items():
        its_drafts, dropped[name] = draft_stage(stage, flags, facts)
        drafts += its_drafts
    return drafts, dropped


def _complete(
    wanted: Sequence[Draft], needs: Needs, stages: Mapping[str, ResolvedStage], facts: Facts
) -> dict[str, Job]:
    """The wanted jobs and those that they need, by id."""
    for draft in {id(draft.settings): draft for draft in wanted}.values():
        facts.check_paths(draft.cell.stage, draft.settings)
    jobs: dict[str, Job] = {}
    waiting = list(reversed(wanted))
    while waiting:
        draft = waiting.pop()
        if draft.id not in jobs:
            needed = needs.of(draft)
            jobs[draft.id] = _job(draft, needed, stages[draft.cell.stage], facts)
            waiting += needed
    return jobs


def _job(draft: Draft, needed: tuple[Draft, ...], stage: ResolvedStage, facts: Facts) -> Job:
    job = resolve_job(draft, needed, facts, discovered=stage.discovered)
    guesses = facts.guesses(stage.name)
    names = {found.value.name for found in guesses.variables}
    job = replace(
        job, guessed={name: text for name, text in job.build.env.items() if name in names}
    )
    if not (guesses.tag and job.build.wheel.tag):
        return job
    per_python = (_job(other, needed, stage, facts) for other in draft.for_each_python())
    return replace(job, per_python=tuple(per_python))


def _matched(globs: Sequence[str], drafts: Sequence[Draft]) -> dict[str, set[str]]:
    """For each pattern, the ids of the jobs that it names."""
    owners = {name: draft.id for draft in drafts for name in (draft.id, *draft.other_ids)}

    def names(pattern: str) -> Iterable[str]:
        return (
            [pattern] if pattern in owners else (one for one in owners if fnmatchcase(one, pattern))
        )

    return {glob: {owners[name] for name in names(glob.lower())} for glob in globs}


def _matching(globs: Sequence[str], wanted: Sequence[Draft], drafts: Sequence[Draft]) -> set[str]:
    ids = {draft.id: draft.whole_id for draft in wanted}
    if not globs:
        return set(ids)
    matched: set[str] = set()
    for glob, found in _matched(globs, drafts).items():
        if not found:
            known = list(dict.fromkeys(ids.values()))
            more = ", ..." if len(known) > 5 else ""
            raise UsageError(
                f'--only: "{glob}" matches no job; the ids are {", ".join(known[:5])}{more}',
                next_step="`manyforge plan` lists them all; * stands for any text",
            )
        matched |= found
    if matched.isdisjoint(ids):
        raise UsageError(
            f"nothing to build: --only {','.join(globs)} matches only jobs of skipped stages",
            next_step="drop one of the two flags",
        )
    return matched & ids.keys()


def _nothing_to_build(left_out: Sequence[LeftOut]) -> UsageError:
    reasons = Counter(f"{one.stage}: {one.reason}" for one in left_out)
    return UsageError(
        "nothing to build: every cell is left out"
        + "".join(f"\n       {reason}" for reason, _ in reasons.most_common(10)),
        next_step="change `python`, `cuda`, `torch`, `platform` or `exclude`, or drop a flag",
    )


def refuse_labels_for_pypi(jobs: Iterable[Job]) -> None:
    for job in jobs:
        if (label := job.build.wheel.local_version) and "pypi" not in job.checks.ignore:
            raise UsageError(
                f'job {job.id} is bound for PyPI, which takes no version with a label ("{label}")',
                next_step='set local-version = "", and build for one `cuda` and one `torch`; '
                "or release to an index of your own",
            )


def _refuse_equal_file_names(jobs: Iterable[Job]) -> None:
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
