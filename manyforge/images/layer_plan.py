"""The named steps that lead from a base to the image for a spec. Nothing is run here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from manyforge.images import base_rootfs
from manyforge.images.base import Base
from manyforge.images.inspect_base import usable_contents
from manyforge.images.last_layer import last_layer, variables_of
from manyforge.images.layers import BaseContents, Layer, layers_of
from manyforge.images.spec import ImageSpec
from manyforge.model.job import CPU, cuda_tag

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
    arch: str
    glibc: str
    root: str
    steps: tuple[Step, ...]

    @property
    def name(self) -> str:
        return self.steps[-1].name


def rootfs_name(arch: str) -> str:
    return f"{LAYERS}:seed{base_rootfs.REVISION}-{arch}"


def plan_layers(spec: ImageSpec, base: Base | None = None) -> LayerPlan:
    contents = usable_contents(base.inspection, spec) if base else BaseContents()
    env = variables_of(spec, contents, base.env if base else {})
    root = parent = base.id if base else rootfs_name(spec.arch)
    steps = []
    for layer in layers_of(spec, contents):
        steps.append(Step(name=f"{LAYERS}:{layer.digest(parent)}", parent=parent, layer=layer))
        parent = steps[-1].name
    last = last_layer(spec, contents, env, base.pinned if base else None)
    name = (
        f"manyforge-{spec.kind}:{cuda_tag(spec.toolkit or CPU)}-{spec.arch}-{last.digest(parent)}"
    )
    last = replace(last, files={**last.files, "name": name})
    steps.append(Step(name=name, parent=parent, layer=last, env=env))
    return LayerPlan(arch=spec.arch, glibc=contents.glibc, root=root, steps=tuple(steps))
