"""Change the catalog, then the pages, so that publishers at work together lose nothing."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import groupby
from typing import TypeVar

from tenacity import RetryError, Retrying, retry_if_result, stop_after_attempt, wait_random

from manyforge.errors import ForgeError, UsageError
from manyforge.publish.catalog import (
    CATALOG,
    LANDING_PAGES,
    Catalog,
    IndexedFile,
    IndexSettings,
    read_catalog,
)
from manyforge.publish.landing import Index, landing_page
from manyforge.publish.pages import MARK, VARIANT_LIST, installer_pages
from manyforge.publish.parallel import Watcher, map_parallel
from manyforge.storage.protocol import Storage, Versioned

T = TypeVar("T")

ROUNDS = 50
PAUSE = wait_random(0, 0.5)
REPLACED_SUFFIX = ".before-manyforge"


def index_of(storage: Storage, settings: IndexSettings) -> Index:
    address = settings.base_url or storage.address
    return Index(address=address, layout=settings.layout, is_bucket=storage.is_bucket)


def with_settings(catalog: Catalog, exists: bool, given: Mapping[str, str]) -> Catalog:
    layout = catalog.settings.layout
    if exists and given.get("layout", layout) != layout:
        raise UsageError(
            f"--layout {given['layout']} does not fit the index, whose layout is {layout}",
            next_step="leave out --layout, or publish to another place",
        )
    return catalog.model_copy(update={"settings": catalog.settings.model_copy(update=given)})


def _until_undisturbed(storage: Storage, attempt: Callable[[], T | None]) -> T:
    retrying = Retrying(
        retry=retry_if_result(lambda outcome: outcome is None),
        stop=stop_after_attempt(ROUNDS),
        wait=PAUSE,
    )
    try:
        outcome = retrying(attempt)
    except RetryError:
        raise ForgeError(
            f"{storage.url} changed under each of {ROUNDS} attempts to update its pages",
            next_step="the files are uploaded: run the command again when others have finished",
        ) from None
    assert outcome is not None
    return outcome


def update_catalog(
    storage: Storage,
    given: Mapping[str, str],
    entries: Sequence[IndexedFile],
    gone: Collection[str],
) -> Catalog:
    def attempt() -> Catalog | None:
        old, version = read_catalog(storage)
        still_gone = {key for key in gone if not storage.exists(key)}
        new = with_settings(old, version is not None, given).merged(entries, still_gone)
        if version is not None and new == old:
            return new
        return new if storage.swap(CATALOG, new.to_bytes(), version) else None

    return _until_undisturbed(storage, attempt)


def landing_key(storage: Storage) -> str:
    """Choose the landing page's key so that somebody else's home page is left alone."""
    home = LANDING_PAGES[0]
    pages = [storage.read(key) for key in _with_folder_key(storage, home)]
    return LANDING_PAGES[1] if any(map(_is_foreign, pages)) else home


def _is_foreign(page: bytes | None) -> bool:
    return bool(page) and MARK.encode() not in (page or b"")


def _with_folder_key(storage: Storage, key: str) -> list[str]:
    """Add the key `name/`, which a bucket serves unless it is set up as a web site."""
    folder = key.removesuffix("index.html")
    is_index = key.rpartition("/")[2] == "index.html"
    is_top_of_bucket = not folder and storage.url.count("/") == 2
    return [key, folder] if storage.is_bucket and is_index and not is_top_of_bucket else [key]


def all_pages(storage: Storage, catalog: Catalog, landing: str) -> dict[str, bytes]:
    pages = installer_pages(catalog)
    pages[landing] = landing_page(catalog, index_of(storage, catalog.settings))
    encoded = {key: page.encode() for key, page in pages.items()}
    return {
        alias: page for key, page in encoded.items() for alias in _with_folder_key(storage, key)
    }


def update_pages(storage: Storage, landing: str, watcher: Watcher) -> None:
    def attempt() -> bool | None:
        catalog, version = read_catalog(storage)
        pages = all_pages(storage, catalog, landing)
        found = map_parallel(
            "reading pages", lambda key, _: storage.read_versioned(key), list(pages), watcher
        )
        # If the catalog is still the same, no page that was read came from a later one. A swap
        # can then only bring a page forward, even if this process dies right after it.
        if read_catalog(storage)[1] != version:
            return None
        stale = {
            key: old
            for key, old in zip(pages, found, strict=True)
            if old is None or old.data != pages[key]
        }
        return _swap_pages(storage, pages, stale, watcher) or None

    _until_undisturbed(storage, attempt)


def _swap_pages(
    storage: Storage,
    pages: Mapping[str, bytes],
    stale: Mapping[str, Versioned | None],
    watcher: Watcher,
) -> bool:
    def swap(key: str, _progress: object) -> bool:
        old = stale[key]
        if old and _is_foreign(old.data) and not key.endswith(VARIANT_LIST):
            storage.write(key + REPLACED_SUFFIX, old.data)
            watcher.warn(f"replacing the page {key}; the old one is kept as {key}{REPLACED_SUFFIX}")
        return storage.swap(key, pages[key], old.version if old else None)

    def height(key: str) -> int:
        if key.endswith(VARIANT_LIST):
            return -sys.maxsize
        return 1 if key in ("", *LANDING_PAGES) else -key.count("/")

    # A page goes up only after the pages that it links to.
    return all(
        all(map_parallel("writing pages", swap, list(keys), watcher))
        for _, keys in groupby(sorted(stale, key=height), key=height)
    )
