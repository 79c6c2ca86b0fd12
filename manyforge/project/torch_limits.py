"""Where a project's code uses what a later torch has removed."""

import re
from collections.abc import Iterable
from pathlib import Path

from manyforge.frameworks.torch_removals import REMOVALS, TorchLimit
from manyforge.project.fact import Fact, read_text

_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_FOLLOWS_TORCH = re.compile(r"(?im)^\s*#\s*(el)?if.*(torch\w*_version|version_[gl]e|__has_include)")


def removals_used(tree: Path, names: Iterable[str]) -> list[Fact[TorchLimit]]:
    """A file that asks for torch's version is taken to know what each one has."""
    found: dict[TorchLimit, Fact[TorchLimit]] = {}
    for file in (read_text(tree, name) for name in names):
        code = _COMMENT.sub(lambda comment: re.sub(".", " ", comment[0]), file.text)
        for removal in () if _FOLLOWS_TORCH.search(code) else REMOVALS:
            if use := re.search(removal.in_source, code):
                found.setdefault(removal.limit, file.fact_at(removal.limit, use.start()))
    return list(found.values())
