"""The check that a variant wheel says what it is, and that what it says is true."""

import json

from manyforge.accelerators.cuda.variant import sm_archs
from manyforge.checks.cuda import own_code
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.variants import VARIANT_FILE


def wheel_variant(subject: Subject, _expected: Expected) -> Faults:
    if not (subject.name and subject.name.variant):
        return
    from variantlib.errors import ValidationError
    from variantlib.variant_dist_info import VariantDistInfo

    label, path = subject.name.variant, f"{subject.dist_info}/{VARIANT_FILE}"
    try:
        json.loads(subject.texts[path])["variants"][label]
    except (LookupError, TypeError, ValueError, RecursionError):
        yield error(
            path, f'is missing, or does not describe the variant "{label}" of the file name'
        )
        return
    try:
        claimed = VariantDistInfo(subject.texts[path]).variant_desc.to_dict()
    except (ValidationError, AttributeError, TypeError) as problem:
        yield warning(path, f"does not follow the schema that uv takes: {problem}")
        return
    held = sm_archs([fatbin for found in own_code(subject).values() for fatbin in found])
    if held and (lacking := set(claimed.get("nvidia", {}).get("sm_arch", ())) - set(held)):
        yield warning(path, f"names {', '.join(sorted(lacking))}, but it holds {', '.join(held)}")
