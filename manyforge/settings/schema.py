"""The JSON Schema of the settings, for editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from manyforge.settings.fields import one_or_list
from manyforge.settings.model import Settings


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        return one_or_list(super().tuple_schema(schema)["items"])


def schema_text() -> str:
    schema = Settings.model_json_schema(schema_generator=_Generator)
    document = {"$schema": _Generator.schema_dialect, **schema, "title": "manyforge settings"}
    return json.dumps(document, indent=2) + "\n"
