"""What can be installed from an index with which commands, and the page that tells people."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

import jinja2
from packaging.tags import Tag

from manyforge.accelerators import accelerator_of
from manyforge.frameworks.torch_builds import index_address
from manyforge.model.accelerator import CPU
from manyforge.publish.catalog import SHARED, Catalog, IndexedFile, LayoutName
from manyforge.publish.pages import MARK

Installer = Literal["pip", "uv"]
_NAMES_IN_TITLE = 3


@dataclass(frozen=True, kw_only=True)
class Index:
    address: str  # ends in `/`
    layout: LayoutName
    is_bucket: bool

    def page_of(self, channel: str) -> str:
        """Return the channel's page, relative to the address."""
        return quote(channel) + ("/" if self.layout == "simple" else ".html")


@dataclass(frozen=True)
class Offer:
    """The files of one version of a project in one channel, which one command installs."""

    channel: str
    files: Sequence[IndexedFile]

    @property
    def entry(self) -> IndexedFile:
        return self.files[0]

    @property
    def tags(self) -> set[Tag]:
        return {tag for entry in self.files for tag in entry.name.tags}

    @property
    def prerequisite(self) -> str:
        """A sentence on what the commands do not install, or nothing."""
        names = sorted({name for entry in self.files for name in entry.system_libraries})
        return f"Your machine must have {', '.join(names)}." if names else ""

    def commands(self, index: Index, installer: Installer) -> list[str]:
        entry = self.entry
        install = ["pip", "install"] if installer == "pip" else ["uv", "pip", "install"]
        if entry.name.variant:  # pip knows none
            installer, install = "uv", ["uv", "pip", "install", "--preview-features=wheel-variants"]
        torch = [f"torch=={entry.torch}"] if entry.torch else []
        source = [
            "--extra-index-url" if index.layout == "simple" else "--find-links",
            index.address + index.page_of(self.channel),
        ]
        if installer == "uv" and index.layout == "simple" and index.is_bucket:
            # A bucket answers 403 for a project that it lacks, at which uv would stop looking.
            source += ["--index-strategy", "unsafe-best-match"]
        lines = [[*install, entry.pin, *entry.needs, *torch, *source]]
        if entry.torch_index:
            lines.insert(0, [*install, *torch, "--index-url", index_address(entry.torch_index)])
        return [shlex.join(line) for line in lines]


def offers(entries: Iterable[IndexedFile], layout: LayoutName) -> list[Offer]:
    """Offer each project's latest release in each channel, or else its latest pre-release."""
    groups: dict[tuple[str, str], list[IndexedFile]] = defaultdict(list)
    for entry in entries:
        channel = entry.channels[0] if entry.channels else SHARED[layout]
        groups[channel, entry.name.project].append(entry)
    return [
        Offer(channel, files)
        for (channel, _), group in sorted(groups.items())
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


def landing_page(catalog: Catalog, index: Index) -> str:
    channels: dict[str, list[Offer]] = defaultdict(list)
    for offer in offers(catalog.listed, index.layout):
        channels[offer.channel].append(offer)
    shared = SHARED[index.layout]
    order = sorted(channels, key=lambda name: (name != shared, _sort_key(name, channels[name])))
    order.reverse()
    projects = sorted({entry.name.project for entry in catalog.listed})
    title = ", ".join(projects) if 0 < len(projects) <= _NAMES_IN_TITLE else "Python packages"
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("manyforge.publish", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"built_for": _built_for, "pythons": _pythons, "processors": _processors}
    return environment.get_template("landing.html").render(
        mark=MARK,
        title=title,
        # Unless the address was given, the page trusts the one that it is loaded from.
        guess="" if catalog.settings.base_url else index.address,
        channels={name: channels[name] for name in order},
        shared=shared,
        index=index,
    )


def _sort_key(channel: str, found: Sequence[Offer]) -> list[list[int]]:
    """Sort by torch and CUDA as numbers: `pt210` is later than `pt29`, but so is `pt30`."""
    entry = found[0].entry
    return [
        _numbers((entry.torch or "").partition("+")[0]),
        _numbers(entry.cuda or ""),
        _numbers(channel),
    ]


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", text)]


def _built_for(offer: Offer) -> str:
    entry = offer.entry
    torch = entry.torch and f"torch {entry.torch.partition('+')[0]}"
    cuda = entry.cuda and ("CPU only" if entry.cuda == CPU else accelerator_of(entry.cuda).title)
    chosen = entry.name.variant and "uv chooses for your GPU"
    return ", ".join(filter(None, (torch, cuda, chosen)))


def _pythons(offer: Offer) -> str:
    versions = set()
    for tag in offer.tags:
        if match := re.fullmatch(r"cp(\d)(\d+)", tag.interpreter):
            suffix = " and later" if tag.abi == "abi3" else "t" if tag.abi.endswith("t") else ""
            versions.add((int(match[1]), int(match[2]), suffix))
    if versions:
        return "Python " + ", ".join(
            f"{major}.{minor}{suffix}" for major, minor, suffix in sorted(versions)
        )
    return f"Python {offer.entry.requires_python}" if offer.entry.requires_python else ""


def _processors(offer: Offer) -> str:
    platforms = {
        re.sub(r"(many)?linux(_\d+_\d+|\d*)_", "Linux ", tag.platform) for tag in offer.tags
    }
    return ", ".join(sorted(platforms - {"any"})) if platforms else "source, built on install"
