import itertools

from manyforge.model.job import USUAL_PYTHONS, Plan, cuda_tag, python_tag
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
            cuda_tag(cuda),
        )
        yield make_job(
            "_".join(filter(None, parts)),
            python=python,
            cuda=cuda,
            torch=torch,
            has_cuda_sources=True,
            needs=(f"{needs}_{cuda_tag(cuda)}",) if needs else (),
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
