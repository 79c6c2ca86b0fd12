"""The arguments of `manyforge validate`, understood or refused before any work starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from manyforge.errors import UsageError
from manyforge.files import SDIST_ENDINGS
from manyforge.logs import Masker
from manyforge.validation.subjects import files_in

_ENDINGS = (".whl", ".tar", *SDIST_ENDINGS)


@dataclass(frozen=True, kw_only=True)
class Targets:
    files: tuple[Path, ...] = ()
    requirements: tuple[str, ...] = ()


def parse_targets(arguments: Sequence[str], *, has_index: bool) -> Targets:
    files: list[Path] = []
    requirements = []
    for argument in arguments:
        if found := _files_named(argument):
            files += found
        elif _is_release(argument, has_index):
            requirements.append(argument)
        elif _exists(Path(argument)):
            raise UsageError(
                f"{argument!r} is neither a wheel nor a folder that holds one",
                next_step="name a wheel, or the folder that `manyforge run` wrote",
            )
        else:
            raise UsageError(
                f"there is no file or folder {argument!r}",
                next_step="name a wheelhouse or a wheel; for a published release, "
                "give a requirement such as 'name==1.2' and its --index-url",
            )
    if files and requirements:
        raise UsageError(
            f"{requirements[0]!r} is a requirement, and {str(files[0])!r} is a file",
            next_step="validate files and published releases in separate commands",
        )
    return Targets(files=tuple(dict.fromkeys(files)), requirements=tuple(requirements))


def parse_requirement_set(text: str, flag: str) -> tuple[str, ...]:
    """`numpy>=1.26,<2 scipy`: a space or a comma that a name follows starts the next one."""
    whole = ";" in text or "@" in text
    parts = [text] if whole else re.split(r"(?<![=<>~!\s])[\s,]+(?=[A-Za-z])(?![^\[]*\])", text)
    for part in parts:
        try:
            Requirement(part)
        except InvalidRequirement:
            raise UsageError(
                f"{flag} {text!r} is not a list of requirements",
                next_step=f"write it as {flag} 'numpy<2 scipy'",
            ) from None
    return tuple(part.strip() for part in parts)


def parse_index_url(text: str, flag: str, *, in_containers: bool) -> str:
    shown = Masker().mask(text)
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and not re.search(r"\s", text):
            return text
        is_folder = url.scheme == "file" or _exists(Path(text))
    except ValueError:
        is_folder = False
    if not is_folder:
        raise UsageError(
            f"{flag} {shown!r} is not the URL of an index", next_step="start it with https://"
        )
    if in_containers:
        raise UsageError(
            f"{flag} {shown!r} is a folder of this machine, which containers do not see",
            next_step="serve it (python -m http.server --bind 127.0.0.1), or use --engine local",
        )
    return text if url.scheme == "file" else Path(text).absolute().as_uri()


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long a name
        return False


def _files_named(argument: str) -> list[Path]:
    path = Path(argument)
    if not argument or not _exists(path):
        return []
    if path.is_dir():
        return files_in(path)
    return [path] if path.name.lower().endswith(_ENDINGS) else []


def _is_release(argument: str, has_index: bool) -> bool:
    """A mistyped folder must not fetch and run a stranger's package of that name."""
    try:
        requirement = Requirement(argument)
    except InvalidRequirement:
        return False
    if argument.endswith(_ENDINGS) and not requirement.url:
        return False
    return has_index or bool(requirement.specifier or requirement.url)
