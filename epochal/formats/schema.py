"""The JSON Schema of the model format. `python -m epochal.formats.schema` prints it."""

import json
from functools import cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from epochal.model.document import ModelFile


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def of_model_file() -> dict[str, Any]:
    schema = ModelFile.model_json_schema(schema_generator=_Untitled)
    heading = {
        "$schema": _Untitled.schema_dialect,
        "title": "Epochal model",
        "description": "A trained model, with its preprocessing and its weights.",
        "required": ["format", "version", *schema["required"]],
    }
    return heading | schema | heading


if __name__ == "__main__":
    print(json.dumps(of_model_file(), indent=1))
