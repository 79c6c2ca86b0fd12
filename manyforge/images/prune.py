"""Listing and removing the images that manyforge made."""

import contextlib
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from docker import APIClient
from docker.errors import APIError, NotFound

from manyforge.client_files import cache_folder
from manyforge.errors import UnfitEnvironment
from manyforge.images.description import description_of
from manyforge.images.layer_builder import DOWNLOADS_VOLUME
from manyforge.images.layer_plan import FINISHED, LAYERS
from manyforge.model.image import Image

_PODMANS_PREFIX = re.compile(r"^(localhost|docker\.io/library)/")


@dataclass(frozen=True, kw_only=True)
class StoredImage:
    name: str
    id: str
    size: int  # with the layers that it shares
    last_used: float
    layers: tuple[str, ...]
    description: Image | None

    def rests_on(self, other: "StoredImage") -> bool:
        return self.layers[: len(other.layers)] == other.layers


@dataclass(frozen=True, kw_only=True)
class Pruned:
    removed: tuple[str, ...]
    in_use: tuple[str, ...]


def note_use(name: str) -> None:
    """Record that an image was used, because the daemon does not."""
    with contextlib.suppress(OSError):
        _stamp(name).parent.mkdir(parents=True, exist_ok=True)
        _stamp(name).touch()


def finished_images(api: APIClient) -> list[StoredImage]:
    return [image for repository in FINISHED for image in _stored(api, repository)]


def prune(
    api: APIClient, *, older_than: float | None = None, patterns: Sequence[str] = ()
) -> Pruned:
    """Remove images unused for so many seconds, and the layers that no other image rests on.

    With `patterns`, only images of those names and their own layers.
    """
    limit = math.inf if older_than is None else time.time() - older_than
    images = finished_images(api)
    chosen = [
        image
        for image in images
        if image.last_used <= limit and (not patterns or _matches(image.name, patterns))
    ]
    gone = [image for image in chosen if _remove(api, image.name)]
    layers = _stored(api, LAYERS)
    # A layer with no image on it yet may be one that a run is building on.
    loose = [
        layer
        for layer in layers
        if any(image.rests_on(layer) for image in gone)
        or (not patterns and layer.last_used <= limit)
    ]
    kept = [stored for stored in (*images, *layers) if stored not in gone and stored not in loose]
    for layer in sorted(loose, key=lambda layer: -len(layer.layers)):
        if not any(stored.rests_on(layer) for stored in kept) and not _remove(api, layer.name):
            kept.append(layer)
    return Pruned(
        removed=tuple(image.name for image in gone),
        in_use=tuple(image.name for image in chosen if image not in gone),
    )


def remove_downloads(api: APIClient) -> None:
    with contextlib.suppress(APIError):  # there are none, or an image is being made
        api.remove_volume(DOWNLOADS_VOLUME)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _stamp(name: str) -> Path:
    return cache_folder() / "images-used" / name.replace(":", "-")


def _stored(api: APIClient, repository: str) -> list[StoredImage]:
    found = []
    for summary in api.images(repository):
        try:
            details = api.inspect_image(summary["Id"])
        except NotFound:
            continue
        for name in (_PODMANS_PREFIX.sub("", tag) for tag in details.get("RepoTags") or ()):
            if not name.startswith(f"{repository}:"):
                continue
            used, description = summary["Created"], None
            with contextlib.suppress(OSError):
                used = max(used, _stamp(name).stat().st_mtime)
            with contextlib.suppress(UnfitEnvironment):
                description = description_of(name, details)
            found.append(
                StoredImage(
                    name=name,
                    id=details["Id"],
                    size=details["Size"],
                    last_used=used,
                    layers=tuple(details["RootFS"]["Layers"]),
                    description=description,
                )
            )
    return sorted(found, key=lambda image: image.name)


def _remove(api: APIClient, name: str) -> bool:
    try:
        api.remove_image(name)
    except NotFound:
        pass
    except APIError as error:
        if error.status_code != 409:
            raise
        return False
    _stamp(name).unlink(missing_ok=True)
    return True
