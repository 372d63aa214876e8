"""JSON Schemas of the file formats, for editors. They describe each key's usual spelling only."""

from __future__ import annotations

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from takeback_client.files import formats

FORMATS = (formats.Action, formats.Profile, formats.Invariant, formats.Step, formats.Config)


class _ForEditors(GenerateJsonSchema):
    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        names = self.generate_inner(schema["keys_schema"])
        values = self.generate_inner(schema["values_schema"])
        return {"type": "object", "propertyNames": names, "additionalProperties": values}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_files() -> dict[str, str]:
    """Each schema's text, by its file's name."""
    files = {}
    for kind in FORMATS:
        schema = {"$schema": _ForEditors.schema_dialect, **kind.model_json_schema(schema_generator=_ForEditors)}
        schema["properties"]["$schema"] = {"type": "string"}
        files[f"{kind.__name__.lower()}.schema.json"] = json.dumps(schema, indent=2) + "\n"
    return files
