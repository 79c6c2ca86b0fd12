"""What can be installed from an index with which commands, and the page that tells people."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from string import Template
from typing import Literal
from urllib.parse import quote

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
        """Relative to the address."""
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
    def prerequisite(self) -> str:
        """What the commands do not install; empty if they are enough."""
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
    """Each project's latest release in each channel, or its latest pre-release if it has none."""
    groups: dict[tuple[str, str], list[IndexedFile]] = defaultdict(list)
    for entry in entries:
        channel = entry.variants[0] if entry.variants else SHARED[layout]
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
    order = sorted(channels, key=lambda name: (name != shared, _natural(name, channels[name])))
    order.reverse()
    projects = sorted({entry.name.project for entry in catalog.listed})
    title = ", ".join(projects) if 0 < len(projects) <= _NAMES_IN_TITLE else "Python packages"
    links = " ".join(f'<a href="#{quote(name)}">{escape(name)}</a>' for name in order)
    template = Template(files(__package__).joinpath("landing.html").read_text("utf-8"))
    return template.substitute(
        mark=MARK,
        title=escape(title),
        # Unless the address was given, the page trusts the one that it is loaded from.
        guess="" if catalog.settings.base_url else escape(index.address),
        contents=f"<nav>{links}</nav>" if len(order) > 4 else "",
        channels="\n".join(_section(name, channels[name], index) for name in order),
    )


def _natural(channel: str, found: Sequence[Offer]) -> list[list[int]]:
    """By torch and CUDA, as numbers: `pt210` is later than `pt29`, but so is `pt30`."""
    entry = found[0].entry
    return [
        _numbers((entry.torch or "").partition("+")[0]),
        _numbers(entry.cuda or ""),
        _numbers(channel),
    ]


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", text)]


def _section(channel: str, found: Sequence[Offer], index: Index) -> str:
    purposes = {_built_for(offer) for offer in found}
    purpose = purposes.pop() if len(purposes) == 1 else ""
    fallback = "Without a label" if channel == SHARED[index.layout] else channel
    link = f'<a href="{index.page_of(channel)}">{escape(channel)}</a>'
    body = "\n".join(_offer(offer, index, say_purpose=not purpose) for offer in found)
    return (
        f'<section id="{escape(channel)}">\n'
        f"<header><h2>{escape(purpose or fallback)}</h2>{link}</header>\n{body}\n</section>"
    )


def _offer(offer: Offer, index: Index, *, say_purpose: bool) -> str:
    name = offer.entry.name
    tags = {tag for entry in offer.files for tag in entry.name.tags}
    facts = [_built_for(offer) if say_purpose else "", _pythons(offer, tags), _processors(tags)]
    note = f"<p>{escape(offer.prerequisite)}</p>\n" if offer.prerequisite else ""
    commands = "".join(_command(offer, index, installer) for installer in ("pip", "uv"))
    return (
        f"<p><b>{escape(name.project)}</b> {escape(str(name.version))}"
        f" <small>{escape(' · '.join(filter(None, facts)))}</small></p>\n{note}{commands}"
    )


def _command(offer: Offer, index: Index, installer: Installer) -> str:
    # A line may wrap between words, but not at the hyphens of a flag.
    lines = (
        " ".join(f"<span>{escape(word)}</span>" for word in line.split(" "))
        for line in offer.commands(index, installer)
    )
    return (
        f'<pre class="{installer}">'
        + "\n".join(f"<code>{line}</code>" for line in lines)
        + "</pre>"
    )


def _built_for(offer: Offer) -> str:
    entry = offer.entry
    torch = entry.torch and f"torch {entry.torch.partition('+')[0]}"
    cuda = entry.cuda and ("CPU only" if entry.cuda == CPU else accelerator_of(entry.cuda).title)
    chosen = entry.name.variant and "uv chooses for your GPU"
    return ", ".join(filter(None, (torch, cuda, chosen)))


def _pythons(offer: Offer, tags: Iterable[Tag]) -> str:
    versions = set()
    for tag in tags:
        if match := re.fullmatch(r"cp(\d)(\d+)", tag.interpreter):
            suffix = " and later" if tag.abi == "abi3" else "t" if tag.abi.endswith("t") else ""
            versions.add((int(match[1]), int(match[2]), suffix))
    if versions:
        return "Python " + ", ".join(f"{a}.{b}{suffix}" for a, b, suffix in sorted(versions))
    return f"Python {offer.entry.requires_python}" if offer.entry.requires_python else ""


def _processors(tags: Iterable[Tag]) -> str:
    platforms = {re.sub(r"(many)?linux(_\d+_\d+|\d*)_", "Linux ", tag.platform) for tag in tags}
    return ", ".join(sorted(platforms - {"any"})) if platforms else "source, built on install"
