"""Checks that a wheel admits only the torch and the NumPy that its binaries work with."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from manyforge.binaries.elf import Elf
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.framework_use import RECOMPILE, admits_numpy_2, links_torch, unstable_imports
from manyforge.wheels.requirements import admits_minor, requirements_on
from manyforge.wheels.wheel import install_path, is_test_data

_TORCH_LABEL = re.compile(r"(?:pt|torch)(?P<major>[12])(?P<dot>\.?)(?P<minor>\d\d?)")
# In a mangled name: substitutions, literals, constructors, and the length before an identifier.
_TOKEN = re.compile(r"[ST][0-9A-Z]*_|S[a-z]|L[a-z]n?\d+E|[CD]\d|(?P<length>\d{1,5})")
_ABI_NAMES = {True: "C++11", False: "pre-C++11"}
_BEFORE_NUMPY_2 = frozenset({"cp27mu", "cp35m", "cp36m", "cp37m", "cp38"})


def _extensions(subject: Subject) -> dict[str, Elf]:
    if any(install_path(path).startswith("torch/lib/") for path in subject.loadable):
        return {}
    return {path: elf for path, elf in subject.loadable.items() if links_torch(elf)}


def torch_requirement(subject: Subject, expected: Expected) -> Faults:
    extensions = _extensions(subject)
    if not extensions or subject.headers("METADATA") is None:
        return
    unstable = {path: used for path, elf in extensions.items() if (used := unstable_imports(elf))}
    for path, used in unstable.items() if expected.torch_stable_abi else ():
        yield error(path, f"is said to use torch's stable ABI, but uses {used[0]}")
    own = requirements_on("torch", subject.requires_dist)
    specifier = SpecifierSet(
        ",".join(str(requirement.specifier) for requirement in own if not requirement.marker)
    )
    says = f'requires "torch{specifier}"' if own else "does not require torch"
    place = f"{subject.dist_info}/METADATA"
    is_stable = not unstable if expected.torch_stable_abi is None else expected.torch_stable_abi
    if torches := [expected.torch] if expected.torch else _labelled_torches(subject.label):
        ranges = [specifier & requirement.specifier for requirement in own]
        if not any(_fits(allowed, torch, is_stable) for allowed in ranges for torch in torches):
            yield error(place, f"{says}, but was built against torch {' or '.join(torches)}")
    elif unstable and _admits_several(own, specifier) and not _has_copies(unstable):
        yield error(place, f"{says}, but loads only with the minor version that it was built for")


def _admits_several(own: Sequence[Requirement], common: SpecifierSet) -> bool:
    """A requirement with a marker may narrow the others."""
    minors = [f"{major}.{minor}" for major in (1, 2, 3) for minor in range(40)]
    ranges = (common & requirement.specifier for requirement in own)
    return all(sum(admits_minor(allowed, minor) for minor in minors) > 1 for allowed in ranges)


def _has_copies(extensions: Collection[str]) -> bool:
    """Some wheels hold an extension for each torch, in folders or files named for the version."""
    shapes = Counter(re.sub(r"(?i)(torch|pt)[-_]?\d[\d._]*", "", path) for path in extensions)
    return max(shapes.values(), default=0) > 1


def _labelled_torches(label: str) -> list[str]:
    """Without dots a label can be read in two ways: `pt210` is 2.10 or 2.1.0."""
    found = _TORCH_LABEL.search(label)
    if found is None:
        return []
    minors = [found["minor"]] if found["dot"] else [found["minor"], found["minor"][0]]
    return list(dict.fromkeys(f"{found['major']}.{minor}" for minor in minors))


def _fits(specifier: SpecifierSet, torch: str, is_stable: bool) -> bool:
    version = Version(torch)
    minors = [version.minor - 1] if is_stable else [version.minor - 1, version.minor + 1]
    others = (f"{version.major}.{minor}" for minor in minors if minor >= 0)
    return admits_minor(specifier, torch) and not any(
        admits_minor(specifier, version) for version in others
    )


def torch_abi(subject: Subject, expected: Expected) -> Faults:
    wanted, source = expected.torch_cxx11_abi, "its torch has"
    if wanted is None and (labelled := re.search(r"cxx11abi(true|false)", subject.label)):
        wanted, source = labelled[1] == "true", "its label says"
    for path, elf in _extensions(subject).items():
        examples = {abi: symbol for symbol in unstable_imports(elf) for abi in _string_abis(symbol)}
        if wanted is not None and (symbol := examples.get(not wanted)):
            abis = f"the {_ABI_NAMES[not wanted]} ABI, but {source} the {_ABI_NAMES[wanted]} one"
            yield error(path, f"was compiled for {abis}: {symbol} will be undefined")
        elif len(examples) == 2:
            yield error(path, f"uses both C++ string ABIs: {' and '.join(examples.values())}")


def _string_abis(symbol: str) -> Iterator[bool]:
    """Yield True for each C++11 string in a mangled name, and False for each older one."""
    position = 0
    while token := _TOKEN.search(symbol, position):
        position = token.end() + int(token["length"] or 0)
        if token[0] == "Ss":
            yield False
        elif symbol[token.end() : position] in ("__cxx11", "cxx11"):
            yield True


def numpy_requirement(subject: Subject, _expected: Expected) -> Faults:
    name = subject.name
    if name is None or name.name.lower() == "numpy" or _BEFORE_NUMPY_2.issuperset(name.abis):
        return
    old = {
        path: texts.numpy_1_only
        for path, texts in subject.binary_texts.items()
        if texts.numpy_1_only and not is_test_data(path)
    }
    if old and admits_numpy_2(subject.requires_dist):
        path, cause = min(old.items())
        # Without the requirement, arrays may be a feature that few use.
        yield (error if "numpy" in subject.required_names else warning)(
            path,
            f"was compiled with {cause}, so it fails or gives wrong numbers under NumPy 2, which"
            f' the wheel admits; set dependencies = ["numpy<2"], or {RECOMPILE}',
        )
