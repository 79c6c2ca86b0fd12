"""The pages that installers read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from urllib.parse import quote

from manyforge.publish.catalog import SHARED, VARIANTS_FOLDER, Catalog, IndexedFile
from manyforge.wheels.names import FileName
from manyforge.wheels.variants import Properties, variants_text

# Tells our pages from other people's, in every release.
MARK = '<meta name="generator" content="manyforge">'
VARIANT_LIST = "-variants.json"


def installer_pages(catalog: Catalog) -> dict[str, str]:
    layout = catalog.settings.layout
    pages_of = _simple_pages if layout == "simple" else _flat_pages
    described = _variant_lists(catalog.listed)
    return {key: variants_text(variants) for key, variants in described.items()} | {
        key: page
        for channel, entries in _by_channel(catalog.files, SHARED[layout]).items()
        for key, page in pages_of(channel, entries)
    }


def _variant_lists(entries: Iterable[IndexedFile]) -> dict[str, dict[str, Properties]]:
    """Return, by key, the file for each version that lists all its variants for installers."""
    lists: dict[str, dict[str, Properties]] = defaultdict(dict)
    for entry in entries:
        if entry.properties is not None:
            name = entry.name
            file = f"{name.project.replace('-', '_')}-{name.version}{VARIANT_LIST}"
            lists[f"{VARIANTS_FOLDER}/{file}"][name.variant] = entry.properties
    return lists


def _by_channel(entries: Sequence[IndexedFile], shared: str) -> Mapping[str, list[IndexedFile]]:
    everywhere = dict.fromkeys(
        channel for entry in entries for channel in entry.channels or (shared,)
    )
    groups: dict[str, list[IndexedFile]] = defaultdict(list)
    for entry in entries:
        for channel in entry.channels or everywhere:
            groups[channel].append(entry)
    return groups


def _simple_pages(channel: str, entries: Sequence[IndexedFile]) -> Iterator[tuple[str, str]]:
    projects: dict[str, list[IndexedFile]] = defaultdict(list)
    for entry in entries:
        projects[entry.name.project].append(entry)
    for project, files in projects.items():
        folder = f"{channel}/{project}/"
        yield f"{folder}index.html", _page(f"Links for {project}", _links(files, folder))
    listed = sorted({entry.name.project for entry in entries if not entry.removed})
    links = (f'<a href="{quote(project)}/">{escape(project)}</a>' for project in listed)
    yield f"{channel}/index.html", _page(f"Projects in {channel}", links)


def _flat_pages(channel: str, entries: Sequence[IndexedFile]) -> Iterator[tuple[str, str]]:
    for key in (f"{channel}/index.html", f"{channel}.html"):
        yield key, _page(f"Links for {channel}", _links(entries, key[: key.rfind("/") + 1]))


def _links(entries: Sequence[IndexedFile], folder: str) -> Iterator[str]:
    # Of two files with one name the older stays, as lock files may hold its digest.
    files: dict[FileName, IndexedFile] = {}
    for entry in entries:
        if not entry.removed:
            files.setdefault(entry.name, entry)
    for entry in sorted(
        files.values(), key=lambda entry: (entry.name.project, entry.name.version, entry.file)
    ):
        yield _link(entry, folder)
    for key in sorted(_variant_lists(files.values())):
        # It changes as cells arrive, so its link has no hash.
        yield f'<a href="{_relative(key, folder)}">{escape(key.rpartition("/")[2])}</a>'


def _relative(key: str, folder: str) -> str:
    """`quote` writes a plus sign as %2B; S3 would read a bare one as a space."""
    inside = key.startswith(folder)
    return quote(key.removeprefix(folder) if inside else "../" * folder.count("/") + key)


def _link(entry: IndexedFile, folder: str) -> str:
    attributes = {"href": entry.url or _relative(entry.key, folder)}
    if entry.sha256:
        attributes["href"] += f"#sha256={entry.sha256}"
    if entry.requires_python:
        attributes["data-requires-python"] = entry.requires_python
    if entry.metadata_sha256:
        # Installers that know only the older name of this attribute fetch the wheel instead.
        attributes["data-core-metadata"] = f"sha256={entry.metadata_sha256}"
    text = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
    return f"<a {text}>{escape(entry.file)}</a>"


def _page(title: str, links: Iterable[str]) -> str:
    body = "".join(f"{link}<br>\n" for link in links)
    return (
        f'<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n{MARK}\n'
        '<meta name="pypi:repository-version" content="1.0">\n'
        f"<title>{escape(title)}</title>\n</head>\n<body>\n<h1>{escape(title)}</h1>\n"
        f"{body}</body>\n</html>\n"
    )
