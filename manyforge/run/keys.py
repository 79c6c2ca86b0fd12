"""What a result depends on, as cache keys, and why a key changed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from manyforge.engines.container_code import container_code_digest
from manyforge.files import digest_of
from manyforge.model.cell import Cell
from manyforge.model.image import Image, ImageSpec
from manyforge.model.job import BuildSpec, WheelSpec
from manyforge.model.results import Artifact

# What the settings call these fields.
_KEYS = {"accelerator": "cuda", "base": "image", "kind": "build", "pythons": "python"}
_SETTING = "the setting "


@cache
def product_digest() -> str:
    """Checks and validation are redone by a manyforge that might judge differently."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def build_inputs(
    spec: BuildSpec,
    *,
    source: str,
    epoch: int,
    image: Image,
    needed: tuple[Artifact, ...],
    passed_env: Mapping[str, str],
) -> dict[str, str]:
    """A digest of each thing that a build depends on, under the name that reports use."""
    settings = defaultdict(list)
    for name, value in _fields_of(spec):
        settings[_SETTING + _KEYS.get(name, name).replace("_", "-")].append(value)
    inputs = {
        "the source": (source, epoch),
        "the image": image.id,
        "a needed wheel": needed,
        "a passed variable": passed_env,
        "manyforge": container_code_digest(),
        **settings,
    }
    return {name: digest_of(value) for name, value in inputs.items()}


def _fields_of(part: Any) -> Iterator[tuple[str, object]]:
    for name, value in vars(part).items():
        if isinstance(value, Cell | ImageSpec | WheelSpec):
            yield from _fields_of(value)
        else:
            yield name, value


def rebuild_reason(before: Mapping[str, str] | None, now: Mapping[str, str]) -> str:
    if before is None:
        return "first build"
    changed = [name for name, digest in now.items() if before.get(name) != digest]
    return f"changed: {', '.join(changed)}" if changed else "its result is not in the cache"
