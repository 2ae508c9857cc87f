"""What FastAPI cannot put on the OpenAPI page: bodies that routes read, errors and examples."""

import json
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from epochal.app.http import examples
from epochal.app.http.access import OPEN_PATHS
from epochal.app.http.errors import MEDIA_TYPE, ProblemDetails

REFERENCE = "#/components/schemas/{model}"

_BYTES = {"type": "string", "format": "binary"}
FILE_CONTENT: dict[str, Any] = {
    "multipart/form-data": {
        "schema": {"type": "object", "properties": {"file": _BYTES}, "required": ["file"]}
    },
    "application/octet-stream": {"schema": _BYTES},
}

# A default response also keeps FastAPI from listing its own 422, which we never send.
PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "An error, as RFC 9457 problem details",
        "content": {
            MEDIA_TYPE: {
                "schema": {"$ref": REFERENCE.format(model="ProblemDetails")},
                "example": examples.PROBLEM,
            }
        },
    }
}

# Routes read their own bodies, so FastAPI never learns of these schemas.
_bodies: list[type[BaseModel]] = [ProblemDetails]

# These classes' defaults are the engine's. What a job leaves out is chosen for it.
_CHOSEN_FROM_THE_DATA = {"TrainingSpec"}


def json_content(schema: type[BaseModel], **named: object) -> dict[str, Any]:
    _bodies.append(schema)
    return {
        "application/json": {
            "schema": {"$ref": REFERENCE.format(model=schema.__name__)},
            "examples": {name: {"value": value} for name, value in named.items()},
        }
    }


def request_body(content: dict[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    return {"requestBody": {"required": True, "content": content}}


def complete(app: FastAPI) -> None:
    """Add bodies, errors, the key and examples to the page that FastAPI caches."""
    document = app.openapi()
    _, schemas = models_json_schema(
        [(model, "validation") for model in _bodies], ref_template=REFERENCE
    )
    for name, schema in schemas["$defs"].items():
        _withdraw_defaults(schema, in_words=name not in _CHOSEN_FROM_THE_DATA)
    document["components"]["schemas"].update(schemas["$defs"])
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN_PATHS else [{"key": []}]
            _add_examples(operation)


def _withdraw_defaults(schema: dict[str, Any], in_words: bool) -> None:
    """Generated clients send every default, and a field that is sent is no longer chosen for it."""
    for field in schema.get("properties", {}).values():
        if "default" not in field or "const" in field:
            continue
        default, description = field.pop("default"), field.get("description", "")
        if in_words and default not in (None, [], {}):
            field["description"] = f"{description}\n\nDefault: `{json.dumps(default)}`".lstrip()


def _add_examples(operation: dict[str, Any]) -> None:
    name = operation["operationId"]
    for status, response in operation["responses"].items():
        for media_type, content in response.get("content", {}).items():
            if status.startswith("2") and media_type in examples.ANSWERS.get(name, {}):
                content["example"] = examples.ANSWERS[name][media_type]
    if file := examples.FILES.get(name):
        content = operation["requestBody"]["content"]
        content["multipart/form-data"]["example"] = {"file": file}
        content["application/octet-stream"]["example"] = file
