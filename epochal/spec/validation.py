"""Pydantic's errors in the user's terms: the field as they wrote it, and the name they meant."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from epochal.problems import Problem


def validate[Schema: BaseModel](schema: type[Schema], document: object) -> Schema:
    if not isinstance(document, dict):
        fields = ", ".join(schema.model_fields)
        raise Problem("invalid_request", f"The body must be a JSON object. Its fields: {fields}.")
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise _explain(error.errors(include_url=False), schema, document) from None


def unknown_field(field: str, name: str, known: Iterable[str]) -> Problem:
    choices = sorted(known)
    if nearest := get_close_matches(name.lower(), choices, n=1):
        advice = f"Did you mean {nearest[0]!r}?"
    else:
        advice = f"Known here: {', '.join(choices) or 'none'}."
    return Problem("unknown_field", f"{field!r} is not known. {advice}", field=field)


def invalid_field(field: str, errors: Iterable[ErrorDetails]) -> Problem:
    """Several errors for one field are the branches of a union that it matched none of."""
    reasons = "; or: ".join(dict.fromkeys(_reason(error) for error in errors)).rstrip(".")
    detail = f"{field}: {reasons}." if field else f"{reasons}."
    return Problem("invalid_request", detail, field=field or None)


def _explain(errors: list[ErrorDetails], schema: type[BaseModel], document: object) -> Problem:
    # A misspelt field also makes the real one missing, so it is the better thing to report.
    for error in errors:
        if error["type"] == "extra_forbidden":
            *parents, name = error["loc"]
            field = ".".join(_written_path(error, document))
            models = _models_at(schema, parents)
            if home := _find_below(models, str(name)):
                detail = f"{field!r} belongs further in. Did you mean {home!r}?"
                return Problem("unknown_field", detail, field=field)
            known = {known for model in models for known in model.model_fields}
            return unknown_field(field, str(name), known)
    paths = [_written_path(error, document) for error in errors]
    # Of the branches of a union, the one that got furthest into the value is the one meant.
    path = max((path for path in paths if path[: len(paths[0])] == paths[0]), key=len)
    at_path = (error for error, other in zip(errors, paths, strict=True) if other == path)
    return invalid_field(".".join(path), at_path)


def _written_path(error: ErrorDetails, document: Any) -> list[str]:
    """The error's location without the steps that only say which branch of a union was tried."""
    path = []
    for step in error["loc"]:
        is_key = isinstance(document, dict) and step in document
        is_index = isinstance(document, list) and isinstance(step, int) and step < len(document)
        if is_key or is_index:
            path.append(str(step))
            document = document[step]
    if error["type"] == "missing":
        path.append(str(error["loc"][-1]))
    elif error["type"].startswith("union_tag") and isinstance(document, dict):
        path.append(error["ctx"]["discriminator"].strip("'"))
    return path


def _reason(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    match error["type"]:
        case "missing" | "union_tag_not_found":
            return "This field is required"
        case "union_tag_invalid":
            return f"{context['tag']!r} is not one of {context['expected_tags']}"
        case "model_type" | "model_attributes_type" | "dict_type":
            return "Input should be a JSON object"
        case "value_error":
            return str(context["error"])
    return error["msg"]


def _models_at(schema: type[BaseModel], location: list[int | str]) -> list[type[BaseModel]]:
    candidates = [schema]
    for step in location:
        annotations = [
            model.model_fields[step].annotation
            for model in candidates
            if isinstance(step, str) and step in model.model_fields
        ]
        inside = [model for annotation in annotations for model in _models_in(annotation)]
        branch = [model for model in candidates if step in _tags(model)]
        candidates = branch or inside or candidates
    return candidates


def _find_below(models: list[type[BaseModel]], name: str, depth: int = 2) -> str | None:
    """The path to a field that was put too far out: `training.epochs` for `epochs`."""
    for model in models if depth else []:
        for parent, field in model.model_fields.items():
            if get_origin(field.annotation) is list:
                continue
            inside = list(_models_in(field.annotation))
            is_here = any(name in each.model_fields for each in inside)
            if rest := name if is_here else _find_below(inside, name, depth - 1):
                return f"{parent}.{rest}"
    return None


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _tags(model: type[BaseModel]) -> tuple[object, ...]:
    """What pydantic calls the model in the location of an error inside a union."""
    tag = model.model_fields.get("type")
    return (model.__name__, *get_args(tag.annotation if tag else None))
