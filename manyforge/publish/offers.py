"""What can be installed from an index, and with which commands."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from manyforge.frameworks.torch_builds import torch_backend
from manyforge.publish.catalog import IndexedFile, LayoutName
from manyforge.publish.layouts import SHARED

Installer = Literal["pip", "uv"]


@dataclass(frozen=True, kw_only=True)
class Index:
    address: str  # ends in `/`
    layout: LayoutName
    is_bucket: bool

    def page_of(self, variant: str) -> str:
        """Relative to the address."""
        return quote(variant) + ("/" if self.layout == "simple" else ".html")


@dataclass(frozen=True)
class Offer:
    """The files of one version of a project in one variant, which one command installs."""

    variant: str
    files: Sequence[IndexedFile]

    @property
    def entry(self) -> IndexedFile:
        return self.files[0]

    def commands(self, index: Index, installer: Installer) -> list[str]:
        entry = self.entry
        install = ["pip", "install"] if installer == "pip" else ["uv", "pip", "install"]
        torch = [f"torch=={entry.torch}"] if entry.torch else []
        source = [
            "--extra-index-url" if index.layout == "simple" else "--find-links",
            index.address + index.page_of(self.variant),
        ]
        if installer == "uv" and index.layout == "simple" and index.is_bucket:
            # A bucket answers 403 for a project that it lacks, at which uv would stop looking.
            source += ["--index-strategy", "unsafe-best-match"]
        lines = [[*install, entry.pin, *entry.needs, *torch, *source]]
        if entry.torch_index and (backend := torch_backend(entry.torch_index)):
            by_uv = ["uv", "pip", "install", *torch, "--torch-backend", backend]
            by_pip = [[*install, "uv"], ["python", "-m", *by_uv]]
            lines[:0] = by_pip if installer == "pip" else [by_uv]
        elif entry.torch_index:
            lines.insert(0, [*install, *torch, "--index-url", entry.torch_index])
        return [shlex.join(line) for line in lines]


def offers(entries: Iterable[IndexedFile], layout: LayoutName) -> list[Offer]:
    """Each project's latest release in each variant, or its latest pre-release if it has none."""
    groups: dict[tuple[str, str], list[IndexedFile]] = defaultdict(list)
    for entry in entries:
        variant = entry.variants[0] if entry.variants else SHARED[layout]
        groups[variant, entry.name.project].append(entry)
    return [
        Offer(variant, files)
        for (variant, _), group in sorted(groups.items())
        for files in _builds_of_latest(group)
    ]


def _builds_of_latest(entries: Sequence[IndexedFile]) -> Iterable[list[IndexedFile]]:
    versions = {entry.name.version for entry in entries}
    latest = max(versions, key=lambda version: (not version.is_prerelease, version)).public
    release = [entry for entry in entries if entry.name.version.public == latest]
    # An sdist, or an adopted file, needs no command of its own beside one that knows its torch.
    described = {entry.name.version for entry in release if entry.cuda}
    builds: dict[tuple[object, ...], list[IndexedFile]] = defaultdict(list)
    for entry in sorted(release, key=lambda entry: entry.file):
        if entry.cuda or entry.name.version not in described:
            builds[entry.name.version, entry.torch, entry.torch_index, entry.needs].append(entry)
    return builds.values()
