"""Files that an index only links to, such as those of a GitHub release."""

import re
from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import quote

import requests

from manyforge.errors import UsageError, some_of
from manyforge.publish.candidates import Candidate
from manyforge.publish.catalog import Catalog, IndexedFile
from manyforge.publish.parallel import Watcher, map_parallel, refuse
from manyforge.storage.open import without_login

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_NAMES = ("file", "name", "version", "label")
_PATIENCE = 10  # seconds


def require_template(template: str) -> None:
    unknown = [name for name in _PLACEHOLDER.findall(template) if name not in _NAMES]
    is_plain = template.isprintable() and re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", template)
    if unknown or not is_plain or re.search("[{}]", _PLACEHOLDER.sub("", template)):
        fault = f"has the unknown placeholder {{{unknown[0]}}}" if unknown else "is not a plain URL"
        raise UsageError(
            f"--files-url {without_login(template)!r} {fault}",
            next_step="write it as https://host/path/v{version}/{file}, with no login or query; "
            "{name} and {label} can be used too",
        )


def linked(candidate: Candidate, template: str) -> Candidate:
    """Point the entry at its URL. It announces no metadata file, as none lies there."""
    entry, version = candidate.entry, candidate.entry.name.version
    values = dict(
        zip(_NAMES, (entry.file, entry.name.project, version.public, version.local), strict=True)
    )
    if "{file}" not in template:
        template = template.removesuffix("/") + "/{file}"
    url = _PLACEHOLDER.sub(lambda found: quote(values[found[1]] or ""), template)
    return replace(candidate, entry=entry.changed(url=url, metadata_sha256=None), metadata=None)


def refuse_shared_addresses(catalog: Catalog, entries: Sequence[IndexedFile]) -> None:
    digests = {entry.url: entry.sha256 for entry in catalog.listed if entry.url}
    if taken := [
        entry.url
        for entry in entries
        if entry.url and digests.get(entry.url, entry.sha256) != entry.sha256
    ]:
        cause = "nothing was published, as the index links these with other bytes"
        refuse(cause, taken, "give the files a local-version, or another --files-url")


def warn_of_dead_links(entries: Sequence[IndexedFile], watcher: Watcher) -> None:
    """Warn and do not fail, because a draft or private release cannot be seen from here."""

    def is_dead(entry: IndexedFile, _progress: object) -> bool:
        try:
            with requests.get(entry.url or "", stream=True, timeout=_PATIENCE) as answer:
                size = answer.headers.get("Content-Length", str(entry.size))
                return (answer.status_code, size) != (HTTPStatus.OK, str(entry.size))
        except requests.RequestException:
            return True

    links = [entry for entry in entries if entry.url]
    verdicts = map_parallel("trying the links", is_dead, links, watcher)
    if dead := [entry.url or "" for entry, gone in zip(links, verdicts, strict=True) if gone]:
        watcher.warn(f"not there yet, or of another size: {some_of(dead)}; upload the files there")
