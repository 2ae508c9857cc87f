"""From a file and options to a queued job."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from epochal.app.cli.client.failure import Exit, Failure
from epochal.app.cli.client.service import Service, data_of
from epochal.interface import Json


def job_request(spec: Path | None, options: Json, files: list[Path]) -> Json:
    request = _laid_over(_read_spec(spec) if spec else {}, options)
    if not files and not (request.get("dataset") or request.get("data")):
        raise Failure(Exit.USAGE, "Name the FILE to learn from, or a `dataset` in --spec.")
    forecast = request.get("forecast")
    if isinstance(forecast, dict) and not {"time", "horizon"} <= forecast.keys():
        raise Failure(Exit.USAGE, "A forecast needs both --time and --horizon.")
    return request


def submit(service: Service, request: Json, files: list[Path], reading: Json) -> Json:
    if not files:
        return service.post_once("/jobs", request)
    with ExitStack() as stored:
        uploads = (service.upload(data_of(file), **reading) for file in files)
        ids = [stored.enter_context(service.deleted_if_refused(each["id"])) for each in uploads]
        source = {"dataset": ids[0] if len(ids) == 1 else ids, "data": None}
        return service.post_once("/jobs", request | source)


def parse_threshold(text: str | None) -> Any:
    if text is None:
        return None
    aim, _, value = text.rpartition("=")
    try:
        if aim != "cost":
            return {aim: float(value)} if aim else float(value)
        false_positive, false_negative = map(float, value.split(":"))
    except ValueError:
        message = "--threshold takes a probability, recall=0.9, precision=0.8 or cost=1:20."
        raise Failure(Exit.USAGE, message) from None
    return {"cost": {"false_positive": false_positive, "false_negative": false_negative}}


def parse_metadata(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise Failure(Exit.USAGE, f"--metadata is not JSON: {error}.") from None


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
        if isinstance(value, dict) and field not in ("metadata", "threshold"):  # these are whole
            below = spec.get(field)
            value = _laid_over(below if isinstance(below, dict) else {}, value) or None
        if value is not None:
            merged[field] = value
    return merged
