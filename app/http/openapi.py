"""The parts of the OpenAPI page that FastAPI cannot see: bodies that routes read, and errors."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.http.access import OPEN_PATHS
from app.http.errors import MEDIA_TYPE, ProblemDetails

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
        "content": {MEDIA_TYPE: {"schema": {"$ref": REFERENCE.format(model="ProblemDetails")}}},
    }
}

# Routes read their own bodies, so FastAPI never learns of these schemas.
_bodies: list[type[BaseModel]] = [ProblemDetails]


def json_content(schema: type[BaseModel], **examples: object) -> dict[str, Any]:
    _bodies.append(schema)
    return {
        "application/json": {
            "schema": {"$ref": REFERENCE.format(model=schema.__name__)},
            "examples": {name: {"value": value} for name, value in examples.items()},
        }
    }


def request_body(content: dict[str, Any]) -> dict[str, Any]:
    """A route's `openapi_extra`."""
    return {"requestBody": {"required": True, "content": content}}


def complete(app: FastAPI) -> None:
    """Add the schemas of bodies and of errors, and the key, to the page that FastAPI caches."""
    document = app.openapi()
    _, schemas = models_json_schema(
        [(model, "validation") for model in _bodies], ref_template=REFERENCE
    )
    document["components"]["schemas"].update(schemas["$defs"])
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN_PATHS else [{"key": []}]
