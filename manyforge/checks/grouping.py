"""Warnings of one cause, put as one for a reader."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from manyforge.errors import some_of
from manyforge.model.results import Finding

_FEWEST = 3  # fewer are easier to read one by one
# What differs between them: lists of quoted texts, and of words with a digit, a dot or a slash.
_NAME = r'"[^"]*"|[\w@$+-]*[\d./][\w@$./+-]*'
_NAMES = re.compile(rf"(?<![\w@$./+-])((?:{_NAME})(?:, (?:{_NAME}))*)")


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        cause = (finding.check, *_NAMES.split(finding.message)[::2])
        groups.setdefault(
            cause if finding.severity == "warning" and finding.path else finding, []
        ).append(finding)
    return [
        finding
        for group in groups.values()
        for finding in (group if len(group) < _FEWEST else [_as_one(group)])
    ]


def _as_one(group: Sequence[Finding]) -> Finding:
    columns = zip(*(_NAMES.split(finding.message) for finding in group), strict=True)
    parts = (
        some_of(_distinct(name for names in texts for name in names.split(", ")), 8)
        if place % 2
        else texts[0]
        for place, texts in enumerate(columns)
    )
    paths = some_of(_distinct(finding.path for finding in group), _FEWEST)
    return replace(group[0], path=paths, message="".join(parts))


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
