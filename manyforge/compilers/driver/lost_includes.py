"""The headers that a file lacks, since it relied on an older library to bring them along."""

import re

_ALGORITHMS = (
    *("copy", "count", "fill", "find", "for_each", "gather", "generate", "inner_product", "reduce"),
    *("remove", "replace", "reverse", "scatter", "sequence", "transform", "transform_reduce"),
    "unique",
)
_ITERATORS = ("constant", "counting", "discard", "permutation", "transform", "zip")
# Each header, and a pattern for the names that it declares.
_OF_THRUST = {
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
_OF_THEIR_NAME = "array deque list map mutex optional queue set string thread tuple vector"
_OF_CPP = {
    "cstdint": r"u?int(\d+|ptr|max)_t|U?INT\d+_(MIN|MAX)",
    "cfloat": "(FLT|DBL)_(MIN|MAX|EPSILON)",
    "climits": "U?(INT|LONG|LLONG)_(MIN|MAX)|CHAR_BIT",
    "cstdio": "f?printf|sn?printf|stderr|stdout",
    "cstring": "mem(cpy|set|cmp|move)|strn?(len|cmp|cpy)",
    "iostream": "cout|cerr|cin",
    "fstream": "(basic_)?[io]?fstream",
    "sstream": "(basic_)?[io]?stringstream",
    "iomanip": "set(w|fill|precision)",
    "limits": "numeric_limits",
    "stdexcept": "(runtime|logic)_error|invalid_argument|out_of_range",
    "memory": "(unique|shared)_ptr|make_(unique|shared)",
    "functional": "function",
    "numeric": "accumulate|iota|partial_sum",
    "algorithm": "(stable_)?sort|find_if|(min|max)_element|(all|any|none)_of|clamp|transform",
    **{name: name for name in (*_OF_THEIR_NAME.split(), "unordered_map", "unordered_set")},
}
_QUOTE = "[\"'\u2018\u2019]"
# As nvcc and GCC say it.
_UNKNOWN = (
    r'namespace "(std|thrust)[\w:]*" has no member "(?P<name>\w+)"',
    r'identifier "(?P<name>\w+)" is undefined',
    r'incomplete type "(?:const )?(std)::(?:__cxx11::)?(?P<name>\w+)',
    r"incomplete type is not allowed\n.*?\b(?P<name>[io]?(?:f|string)stream|array|tuple)\b",
    rf"{_QUOTE}(?:const )?(std)::(?P<name>\w+).*incomplete type",
    rf"{_QUOTE}(?P<name>\w+){_QUOTE} (?:is not a member of|in namespace) {_QUOTE}(std|thrust)\b",
    rf"{_QUOTE}(?P<name>\w+){_QUOTE} (?:does not name a type|(?:was|has) not (?:been )?declared)",
)


def lost_includes(messages: str) -> set[str]:
    """The headers that declare the names which a failed compile did not know."""
    headers = set()
    for found in (found for pattern in _UNKNOWN for found in re.finditer(pattern, messages)):
        is_thrusts = "thrust" in found.groups()
        for header, names in (_OF_THRUST if is_thrusts else _OF_CPP).items():
            if re.fullmatch(names, found["name"]):
                headers.add(f"thrust/{header}.h" if is_thrusts else header)
    return headers
