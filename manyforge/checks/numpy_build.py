"""The check that a wheel admits no NumPy that its binaries do not know."""

from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.numpy_use import RECOMPILE, admits_numpy_2
from manyforge.wheels.wheel import is_test_data

_BEFORE_NUMPY_2 = frozenset({"cp27mu", "cp35m", "cp36m", "cp37m", "cp38"})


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
