"""The statements of a Python file that stand under no `if`, `try` or `with`."""

import ast
import warnings
from collections.abc import Iterator


def unconditional(text: bytes, *, in_functions: bool = True) -> Iterator[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            waiting = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for node in waiting:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            waiting += node.body if in_functions else []
        elif isinstance(node, ast.ClassDef):
            waiting += node.body
        elif not hasattr(node, "body") and not isinstance(node, ast.Match):
            yield node


def unconditional_text(text: bytes) -> str:
    try:
        return "\n".join(map(ast.unparse, unconditional(text)))
    except (RecursionError, ValueError):
        return ""
