"""The dependency files that compilers write for make and ninja."""

import os
import re
from collections.abc import Sequence

from manyforge.compilers.driver.command import Command, make_quoted


def read_depfile(path: str) -> list[str]:
    with open(path, "rb") as stream:
        text = os.fsdecode(stream.read()).replace("\\\n", " ")
    words = re.findall(r"(?:\\[ \t#]|\S)+", re.split(r":\s", text, maxsplit=1)[1])
    return [re.sub(r"\\([ \t#])", r"\1", word).replace("$$", "$") for word in words]


def write_depfile(command: Command, files: Sequence[str]) -> None:
    """`files` starts with the source."""
    if command.depfile is None:
        return
    quoted = [make_quoted(file) for file in files]
    text = " ".join(command.dep_targets) + ": " + " \\\n ".join(quoted) + "\n"
    if command.phony_targets:
        text += "".join(f"{file}:\n" for file in quoted[1:])
    with open(command.depfile, "wb") as stream:
        stream.write(os.fsencode(text))
