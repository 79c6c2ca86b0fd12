"""Variant wheels: one version with several builds, among which the installer chooses.

The format is that of uv's preview. The draft of PEP 825 has another schema, without `providers`.
"""

import json
from collections.abc import Mapping

VARIANT_FILE = "variant.json"
NULL_VARIANT = "null"  # has no properties, and so fits every machine

Properties = dict[str, dict[str, list[str]]]  # namespace -> feature -> values

# uv takes only this schema, and passes over a provider that lacks `plugin-api`.
_HEAD = {
    "$schema": "https://variants-schema.wheelnext.dev/v0.2.0.json",
    "default-priorities": {"namespace": ["nvidia"]},
    "providers": {
        "nvidia": {
            "requires": ["nvidia-variant-provider>=0.0.1,<1.0.0"],
            "plugin-api": "nvidia_variant_provider.plugin:NvidiaVariantPlugin",
        }
    },
}


def variants_text(variants: Mapping[str, Properties]) -> str:
    """With one variant, a wheel's `variant.json`; with all of a version's, the index's file."""
    return json.dumps({**_HEAD, "variants": variants}, indent=1, sort_keys=True) + "\n"
