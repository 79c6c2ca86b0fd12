"""`{python}`, `{cuda}` and their kin in the settings' texts."""

import re
import shlex
from collections.abc import Mapping, Sequence

from manyforge.model.cell import Cell, torch_tag
from manyforge.model.job import PROJECT_FOLDER
from manyforge.model.versions import numbers, python_tag

NAMES = (
    *("python", "cuda", "cuda_version", "cuda_major", "torch", "torch_version", "torch_minor"),
    *("accelerator", "arch", "gpu_archs", "project"),
)

_PLACEHOLDER = re.compile(r"(?<!\$)\{(" + "|".join(NAMES) + r")\}")
_SHELL_TOKEN = re.compile(r"""\$\(|\\.|(?<!\S)#|[()"'\n]""", re.DOTALL)
_CLOSERS = {"'": "'", '"': '"', "#": "\n", "(": ")", "$(": ")"}


def fill(
    text: str, cell: Cell, gpu_archs: Sequence[str], *, shell: bool, project: str = PROJECT_FOLDER
) -> str:
    """Fill in the placeholders, and leave other braces alone. With `shell`, values are quoted."""
    if "{" not in text:
        return text
    archs = (arch.removesuffix("+PTX").replace(".", "") for arch in gpu_archs)
    release = cell.accelerator.version.removeprefix(cell.accelerator.key)
    values = {
        "python": python_tag(cell.python),
        "accelerator": cell.accelerator.label,
        "cuda": cell.accelerator.label,
        "cuda_version": release,
        "cuda_major": release.partition(".")[0],
        "torch": torch_tag(cell.torch or ""),
        "torch_version": cell.torch or "",
        "torch_minor": ".".join(map(str, numbers(cell.torch or "")[:2])),
        "arch": cell.platform.arch,
        "gpu_archs": ";".join(dict.fromkeys(archs)),
        "project": project,
    }
    if shell:
        return _fill_script(text, values)
    return _PLACEHOLDER.sub(lambda found: values[found[1]], text)


def _fill_script(script: str, values: Mapping[str, str]) -> str:
    pieces = _PLACEHOLDER.split(script)
    opened: list[str] = []
    for place in range(1, len(pieces), 2):
        _follow_quotes(pieces[place - 1], opened)
        pieces[place] = _quoted(values[pieces[place]], opened[-1] if opened else "")
    return "".join(pieces)


def _follow_quotes(code: str, opened: list[str]) -> None:
    """Keep `opened` as the stack of quotes, comments and subshells that `code` leaves open."""
    for token in _SHELL_TOKEN.findall(code):
        inside = opened[-1] if opened else ""
        # A backslash escapes nothing in single quotes or in a comment.
        if _CLOSERS.get(inside) == (token[-1] if inside in ("'", "#") else token):
            opened.pop()
        elif token in {"'": (), "#": (), '"': ("$(",)}.get(inside, _CLOSERS):
            opened.append(token)


def _quoted(value: str, inside: str) -> str:
    if inside == "'":
        return value.replace("'", "'\\''")
    if inside == '"':
        return re.sub(r'["$`\\]', r"\\\g<0>", value)
    return shlex.quote(value)
