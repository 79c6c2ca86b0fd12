"""The cure for code that relies on one of Thrust's headers to bring another along."""

import re

from manyforge.diagnosis.advice import with_flags
from manyforge.model.job import BuildSpec

_ALGORITHMS = (
    *("copy", "count", "fill", "find", "for_each", "gather", "generate", "inner_product", "reduce"),
    *("remove", "replace", "reverse", "scatter", "sequence", "transform", "transform_reduce"),
    "unique",
)
_ITERATORS = ("constant", "counting", "discard", "permutation", "transform", "zip")
# Each header, and a pattern for the names that it declares.
_HEADERS = {
    "sort": "(stable_)?sort(_by_key)?|is_sorted",
    "scan": "(in|ex)clusive_scan(_by_key)?",
    "extrema": "(min|max|minmax)_element",
    "binary_search": "(lower|upper)_bound|binary_search|equal_range",
    "execution_policy": "device|host|seq",
    "tuple": "(make_)?tuple|get|tie",
    "pair": "(make_)?pair",
    "logical": "(all|any|none)_of",
    "host_vector": "host_vector",
    "device_vector": "device_vector",
    **{name: f"{name}(_copy)?(_if|_n|_by_key)?" for name in _ALGORITHMS},
    **{f"iterator/{kind}_iterator": f"(make_)?{kind}_iterator" for kind in _ITERATORS},
}
# Only as nvcc says it, since a flag for nvcc does not reach a file that GCC compiles.
_UNKNOWN = re.compile(r'namespace "thrust[\w:]*" has no member "(\w+)"')


def cure_for_thrust(error: str, build: BuildSpec) -> str | None:
    unknown, given = _UNKNOWN.findall(error), build.env.get("NVCC_APPEND_FLAGS", "")
    headers = [
        header
        for stem, names in _HEADERS.items()
        if any(re.fullmatch(names, name) for name in unknown)
        if (header := f"thrust/{stem}.h") not in given
    ]
    if not headers:
        return None
    advice = "the code lacks an `#include` of Thrust: add it, or have nvcc include the header"
    flags = " ".join(f"-include {header}" for header in headers)
    return with_flags(advice, build, flags, "NVCC_APPEND_FLAGS")
