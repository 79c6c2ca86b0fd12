import itertools

from manyforge.accelerators import accelerator_of
from manyforge.model.job import Plan
from manyforge.model.versions import USUAL_PYTHONS, python_tag
from tests.helpers import make_job

ARM = "manylinux_2_28_aarch64"
CUDAS = ("12.1", "12.4", "12.6", "12.8", "13.0")


def stage(name, *, cudas=("12.4",), torches=(None,), pythons=USUAL_PYTHONS, needs=None, **changes):
    """Jobs for each combination. `needs` is a stage made with one Python and the same CUDAs."""
    for cuda, torch, python in itertools.product(cudas, torches, pythons):
        parts = (
            name,
            len(pythons) > 1 and python_tag(python),
            torch and f"pt{torch}",
            accelerator_of(cuda).label,
        )
        yield make_job(
            "_".join(filter(None, parts)),
            python=python,
            cuda=cuda,
            torch=torch,
            has_cuda_sources=True,
            needs=(f"{needs}_{accelerator_of(cuda).label}",) if needs else (),
            **changes,
        )


def once(name, **changes):
    return stage(name, pythons=("3.8",), **changes)


def plan_of(*stages):
    return Plan(jobs=tuple(itertools.chain(*stages)))


def layered():
    return plan_of(once("common"), once("jax", build="sdist"), stage("paddle", needs="common"))


def versions(count):
    return [f"2.{minor}" for minor in range(count)]
