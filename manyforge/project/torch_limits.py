"""Where a project's code uses what a later torch has removed."""

import re
from collections.abc import Sequence
from pathlib import Path

from manyforge.frameworks.torch_removals import REMOVALS, TorchLimit
from manyforge.project.fact import Fact, read_text

_MOST_FILES = 1000  # past these, the error of the build names the torch
_C_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_PYTHON_COMMENT = re.compile(r'#.*|"""(?s:.*?)"""')
_FOLLOWS_TORCH = re.compile(
    r"(?im)^\s*#\s*(el)?if.*(torch\w*_version|version_[gl]e|__has_include)|hasattr\(\s*torch\.jit"
)


def removals_used(tree: Path, names: Sequence[str]) -> list[Fact[TorchLimit]]:
    """A file that asks for torch's version is taken to know what each one has."""
    found: dict[TorchLimit, Fact[TorchLimit]] = {}
    for file in (read_text(tree, name) for name in names[:_MOST_FILES]):
        comments = _PYTHON_COMMENT if file.name.endswith(".py") else _C_COMMENT
        code = comments.sub(lambda comment: re.sub(".", " ", comment[0]), file.text)
        for removal in () if _FOLLOWS_TORCH.search(code) else REMOVALS:
            if use := re.search(removal.in_source, code):
                found.setdefault(removal.limit, file.fact_at(removal.limit, use.start()))
    return list(found.values())
