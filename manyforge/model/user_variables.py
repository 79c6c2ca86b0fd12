"""The setting `env`, on top of the variables that are there already."""

import os
import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


def apply_env(variables: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Values are text, but a variable may extend itself, and a search path may name any other."""
    result = {**variables, **env}
    for name, value in env.items():
        known = {**(result if name.endswith("PATH") else {}), name: variables.get(name, "")}
        result[name] = _expanded(value, known)
        if name.endswith("PATH") and result[name] != value:
            # An empty entry would stand for the current folder.
            result[name] = os.pathsep.join(filter(None, result[name].split(os.pathsep)))
    if "PATH" in env:  # the shell and the compilers stay in reach
        folders = os.pathsep.join([result["PATH"], variables.get("PATH", "")]).split(os.pathsep)
        result["PATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    return result


def _expanded(value: str, known: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: known.get(found[1] or found[2], found[0]), value)
