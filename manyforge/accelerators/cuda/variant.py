"""What a wheel's device code asks of a machine, in the words of NVIDIA's variant provider."""

from collections.abc import Collection

from manyforge.binaries.fatbin import Fatbin
from manyforge.model.versions import numbers

_FIRST_WITH_ZSTD = "12.4"


def nvidia_features(toolkit: str, code: Collection[Fatbin]) -> dict[str, list[str]]:
    features = {"cuda_version_lower_bound": [_least_driver(toolkit, code)]}
    return features | ({"sm_arch": archs} if (archs := sm_archs(code)) else {})


def sm_archs(code: Collection[Fatbin]) -> list[str]:
    """The provider has no word for code that is tied to one GPU, so `9.0a` counts as `9.0`."""
    real = {(target.major, target.minor, "real") for fatbin in code for target in fatbin.cubins}
    virtual = {(target.major, target.minor, "virtual") for fatbin in code for target in fatbin.ptx}
    return [f"{major}{minor}_{kind}" for major, minor, kind in sorted(real | virtual)]


def _least_driver(toolkit: str, code: Collection[Fatbin]) -> str:
    """Machine code runs on any driver of its major version. PTX needs its own toolkit's."""
    needs_jit = any(
        not any(cubin.runs_on(ptx) for cubin in fatbin.cubins)
        for fatbin in code
        for ptx in fatbin.ptx
    )
    bounds = [f"{numbers(toolkit)[0]}.0", *[toolkit] * needs_jit]
    bounds += [_FIRST_WITH_ZSTD] * any(fatbin.uses_zstd for fatbin in code)
    return max(bounds, key=numbers)
