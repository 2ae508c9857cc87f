"""From a file and options to a queued job."""

import json
from pathlib import Path

from epochal.app.cli.client.failure import Exit, Failure
from epochal.app.cli.client.service import Service, data_of
from epochal.interface import Json


def job_request(spec: Path | None, options: Json, file: Path | None) -> Json:
    request = _laid_over(_read_spec(spec) if spec else {}, options)
    if file is None and not (request.get("dataset") or request.get("data")):
        raise Failure(Exit.USAGE, "Name the FILE to learn from, or a `dataset` in --spec.")
    forecast = request.get("forecast")
    if isinstance(forecast, dict) and not {"time", "horizon"} <= forecast.keys():
        raise Failure(Exit.USAGE, "A forecast needs both --time and --horizon.")
    return request


def submit(service: Service, request: Json, file: Path | None, reading: Json) -> Json:
    if file is None:
        return service.post_once("/jobs", request)
    dataset = service.upload(data_of(file), **reading)
    with service.deleted_if_refused(dataset["id"]):
        return service.post_once("/jobs", request | {"dataset": dataset["id"], "data": None})


def _read_spec(file: Path) -> Json:
    try:
        spec = json.loads(file.read_bytes())
    except ValueError as error:
        raise Failure(Exit.USAGE, f"{file} is not JSON: {error}.") from None
    if not isinstance(spec, dict):
        raise Failure(Exit.USAGE, f"{file} must hold one JSON object: the fields of a job.")
    return spec


def _laid_over(spec: Json, options: Json) -> Json:
    merged = dict(spec)
    for field, value in options.items():
        if isinstance(value, dict):
            below = spec.get(field)
            value = _laid_over(below if isinstance(below, dict) else {}, value) or None
        if value is not None:
            merged[field] = value
    return merged
