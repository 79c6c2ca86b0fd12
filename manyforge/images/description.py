"""What an image says of itself, in a file inside it and in a label on it."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from manyforge.errors import UnfitEnvironment
from manyforge.model.image import DESCRIPTION_FILE, Image

FORMAT = 1
DESCRIPTION_LABEL = "manyforge.description"


def _parse(text: str | bytes, *, place: str) -> Image:
    """Parse a description. Its `id` is a digest of the packages, and not the daemon's id."""
    try:
        document = json.loads(text)
        if document["format"] > FORMAT:
            raise UnfitEnvironment(
                f"{place} was written by a newer manyforge (format {document['format']})",
                next_step="upgrade manyforge",
            )
        known = {field.name for field in dataclasses.fields(Image)}
        return Image(**{key: value for key, value in document.items() if key in known})
    except (ValueError, KeyError, TypeError) as error:
        raise UnfitEnvironment(
            f"{place} is not a description of a manyforge image: {error}",
            next_step="make the image again with `manyforge image build`",
        ) from error


def description_of(name: str, details: Mapping[str, Any]) -> Image:
    """Read the description from the daemon's details of the image `name`."""
    text = (details["Config"].get("Labels") or {}).get(DESCRIPTION_LABEL, "")
    image = _parse(text, place=f"the label of {name}")
    return dataclasses.replace(image, name=name, id=details["Id"])


def read_description(path: Path = Path(DESCRIPTION_FILE)) -> Image | None:
    """Return this machine's description if it is itself a manyforge image."""
    try:
        return _parse(path.read_bytes(), place=str(path))
    except FileNotFoundError:
        return None
