"""What a result depends on, as cache keys, and why a key changed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path

from manyforge.engines.container_code import container_code_digest
from manyforge.images.spec import Image
from manyforge.model.job import Job
from manyforge.run.tasks import Dependency, wheels_of

# These do not reach the build. Any other field, also one added later, is part of the key.
_NOT_OF_THE_BUILD = frozenset(
    {"id", "needs", "pythons", "tests", "max_size", "ignore_checks", "timeout", "frameworks"}
)
_SETTING = "the setting "


def digest_of(*values: object) -> str:
    text = json.dumps(values, sort_keys=True, default=asdict)
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def product_digest() -> str:
    """Checks and validation are redone by a manyforge that might judge differently."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def build_inputs(
    job: Job,
    *,
    source: str,
    epoch: int,
    image: Image,
    needed: tuple[Dependency, ...],
    passed_env: Mapping[str, str],
) -> dict[str, str]:
    """A digest of each thing that a build depends on, under the name that reports use."""
    settings = {
        _SETTING + name.replace("_", "-"): value
        for name, value in asdict(job).items()
        if name not in _NOT_OF_THE_BUILD
    }
    inputs = {
        "the source": (source, epoch),
        "the image": image.id,
        "a needed wheel": wheels_of(needed),
        "a passed variable": passed_env,
        "manyforge": container_code_digest(),
        **settings,
    }
    return {name: digest_of(value) for name, value in inputs.items()}


def rebuild_reason(before: Mapping[str, str] | None, now: Mapping[str, str]) -> str:
    if before is None:
        return "first build"
    changed = [name for name, digest in now.items() if before.get(name) != digest]
    return f"changed: {', '.join(changed)}" if changed else "its result is not in the cache"
