"""Where a project uses what a later torch, or the CUDA that comes with it, has removed."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path

from manyforge.frameworks.torch_removals import BEFORE_CUDA_13, REMOVALS, TorchLimit
from manyforge.project.fact import Fact, read_text
from manyforge.project.scripts import Script

_MOST_FILES = 1000  # past these, the error of the build names the torch
_BEFORE_TURING = re.compile(r"(?:arch=compute|-arch[= ]sm)_(?:[56]\d|7[02])\b")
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


def old_architecture(scripts: Sequence[Script]) -> Fact[TorchLimit] | None:
    """One that CUDA 13 dropped. In a branch or a table, it may be only for older toolkits."""
    named = (
        script.fact(BEFORE_CUDA_13, node)
        for script in scripts
        for text, node in script.texts()
        if _BEFORE_TURING.search(text) and not any(map(_is_a_choice, script.around(node)))
    )
    return next(named, None)


def _is_a_choice(node: ast.AST) -> bool:
    if isinstance(node, ast.Dict):  # `extra_compile_args` is by compiler, and no table of toolkits
        return not any(isinstance(key, ast.Constant) and key.value == "nvcc" for key in node.keys)
    return isinstance(node, ast.If | ast.IfExp)
