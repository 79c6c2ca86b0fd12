"""The settings file that `init` writes: what was discovered, with comments."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from manyforge.model.accelerator import CPU
from manyforge.model.job import Selection
from manyforge.plan.job_facts import JobFacts, facts_of
from manyforge.plan.planner import plan_settings
from manyforge.project.cibuildwheel import CarriedOver
from manyforge.project.layout import LONE_STAGE, discover_stages
from manyforge.settings.file import validate
from manyforge.settings.model import Settings, key_of

_HEADER = """\
# Settings for manyforge. `manyforge plan` shows the jobs that they give, and `manyforge schema`
# describes every key. Keys above the first table are defaults for every stage."""


def starter_settings(project: Path, carried: CarriedOver) -> str:
    settings = validate(carried.settings, f"{project / 'pyproject.toml'}, [tool.cibuildwheel]")
    plan = plan_settings(settings, Selection(), project)
    jobs = list(map(facts_of, plan.jobs))
    top = {key: value for key, value in carried.settings.items() if key != "override"}
    blocks = [_HEADER, *_axes(jobs, top)]
    blocks += (f"# {_description(key)}\n{_line(key, value)}" for key, value in top.items())
    blocks += _suggestions(jobs[0], top)
    if carried.left_behind:
        lines = (f"#   {printable(line)}" for line in carried.left_behind)
        blocks.append("\n".join(("# Not carried over from [tool.cibuildwheel]:", *lines)))
    blocks += (_table("[[override]]", keys) for keys in carried.settings.get("override", ()))
    for name, keys in discover_stages(project).items():
        libraries = next((job.cuda_libs for job in jobs if job.stage == name), ())
        if name != LONE_STAGE:
            hint = f"\n# {_line('cuda-libs', libraries)}" if libraries else ""
            blocks.append(_table(f"[stage.{name}]", keys) + hint)
    return "\n\n".join(blocks) + "\n"


def printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in line)


def _description(key: str) -> str:
    return next(
        str(field.description)
        for name, field in Settings.model_fields.items()
        if key_of(name) == key
    )


def _axes(jobs: Sequence[JobFacts], top: Mapping[str, Any]) -> Iterator[str]:
    yield f"# {_description('cuda')}\n{_line('cuda', jobs[0].cuda)}"
    by_stage: dict[str, tuple[str, ...]] = {}
    for job in jobs:
        by_stage[job.stage] = by_stage.get(job.stage, ()) + job.pythons
    if "python" not in top:
        # Where stages require different Pythons, each keeps its own default.
        comment = "" if len(set(by_stage.values())) == 1 else "# "
        line = _line("python", by_stage[jobs[0].stage])
        yield f"# {_description('python')}\n{comment}{line}"


def _suggestions(job: JobFacts, top: Mapping[str, Any]) -> Iterator[str]:
    examples: dict[str, object] = {}
    if job.cuda != CPU:
        examples["gpu-archs"] = job.gpu_archs
    if job.cuda != CPU and job.stage == LONE_STAGE:
        examples |= {"cuda-libs": job.cuda_libs, "torch": ["2.8.0"]}
    examples |= {"test": "pytest {project}/tests", "test-requires": ["pytest"]}
    for key, value in examples.items():
        if key not in top:
            yield f"# {_description(key)}\n# {_line(key, value)}"


def _table(header: str, keys: Mapping[str, object]) -> str:
    return "\n".join((header, *(_line(key, value) for key, value in keys.items())))


def _line(key: str, value: object) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(value)}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_line(key, item) for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    # JSON and TOML write text, integers and booleans alike, but for DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
