"""Naming what was sent in place of a model file."""

import re
from codecs import BOM_UTF8
from typing import Any

from epochal.problems import Problem

_DATA = "data, which `POST /datasets` takes"
_BY_BEGINNING = {
    rb"\x08[\x01-\x1f][\x12\x3a]": "an ONNX model",
    rb"\x89HDF": "an HDF5 file, such as Keras writes",
    rb"PK\x03\x04": "a zip archive, such as Keras and PyTorch write",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\x1f\x8b": "compressed with gzip",
    rb"// A model exported by Epochal": "a model that was exported as `javascript`",
    rb"PAR1": _DATA,
    rb'\s*{[^\n]*}\r?\n{"': _DATA,  # JSON Lines
    rb"\s*\[": _DATA,
    rb"\s*[^\s{]": "not a JSON object",
}
_BY_KEY = {
    "modelTopology": "a TensorFlow.js model",
    "class_name": "a Keras model",
    "learner": "an XGBoost model",
    "job_id": "a model's summary. The model itself is at `GET /models/{ref}/export`",
}
_LOOKED_AT = 2**16


def refuse_by_beginning(data: bytes) -> None:
    """Whatever begins as a JSON object passes, since it may be a model."""
    head = data[:_LOOKED_AT].removeprefix(BOM_UTF8)
    for start, kind in _BY_BEGINNING.items():
        if re.match(start, head):
            raise refusal(kind)


def kind_of_json(document: Any) -> str | None:
    keys = document if isinstance(document, dict) else ()
    return next((kind for key, kind in _BY_KEY.items() if key in keys), None)


def refusal(kind: str) -> Problem:
    detail = f"Only the JSON of Epochal or of brain.js can be imported. This file is {kind}."
    return Problem("foreign_model", detail, field="format")
