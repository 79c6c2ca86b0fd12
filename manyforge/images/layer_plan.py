"""The named steps that lead from a base to the image for a spec. Nothing is run here."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from manyforge.files import digest_of
from manyforge.images import base_rootfs
from manyforge.images.base import Base
from manyforge.images.inspect_base import usable_contents
from manyforge.images.last_layer import last_layer, variables_of
from manyforge.images.layers import layers_of
from manyforge.images.recipes import recipe_text
from manyforge.model.image import BaseContents, ImageSpec, Layer
from manyforge.model.platform import Platform

LAYERS = "manyforge-layer"
FINISHED = ("manyforge-build", "manyforge-runtime")


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    parent: str
    layer: Layer
    env: Mapping[str, str] | None = None  # only the last step sets variables


@dataclass(frozen=True, kw_only=True)
class LayerPlan:
    platform: Platform  # with the glibc of the base, which may be older than the baseline's
    root: str
    steps: tuple[Step, ...]

    @property
    def name(self) -> str:
        return self.steps[-1].name


def rootfs_name(platform: Platform) -> str:
    return f"{LAYERS}:seed{base_rootfs.REVISION}-{platform.label}"


def _digest(layer: Layer, parent: str) -> str:
    texts = [recipe_text(name).decode() for name in ("common.sh", layer.recipe, *layer.scripts)]
    requests = [asdict(request) | {"setting": ""} for request in layer.requests]
    return digest_of(parent, texts, layer.arguments, requests, layer.files)[:16]


def plan_layers(spec: ImageSpec, base: Base | None = None) -> LayerPlan:
    contents = (
        usable_contents(base.inspection, spec) if base else BaseContents(glibc=spec.platform.glibc)
    )
    env = variables_of(spec, contents, base.env if base else {})
    root = parent = base.id if base else rootfs_name(spec.built_on)
    # With the containerd store, the variants of a base for all processors have one id.
    key = f"{root} {spec.platform.tag}" if base else root
    steps = []
    for layer in layers_of(spec, contents):
        steps.append(Step(name=f"{LAYERS}:{_digest(layer, key)}", parent=parent, layer=layer))
        key = parent = steps[-1].name
    last = last_layer(spec, contents, env, base.pinned if base else None)
    name = f"manyforge-{spec.kind}:{spec.toolkit.label}-{spec.platform.label}-{_digest(last, key)}"
    last = replace(last, files={**last.files, "name": name})
    steps.append(Step(name=name, parent=parent, layer=last, env=env))
    return LayerPlan(
        platform=replace(spec.built_on, glibc=contents.glibc), root=root, steps=tuple(steps)
    )
