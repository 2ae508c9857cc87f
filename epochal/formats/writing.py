"""The formats in which a model can be written."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from epochal.formats.brainjs import exporting
from epochal.formats.javascript import module
from epochal.interface import ExportFormat
from epochal.model.document import TrainedModel
from epochal.problems import Problem

JSON, BYTES, SCRIPT = "application/json", "application/octet-stream", "text/javascript"


class Writer(NamedTuple):
    suffix: str
    media_type: str
    write: Callable[[TrainedModel, str], bytes]  # takes the model and its id


def _write_onnx(model: TrainedModel, model_id: str) -> bytes:
    if find_spec("onnx") is None:
        detail = 'This format needs the `onnx` extra. In a clone of Epochal: pip install ".[onnx]"'
        raise Problem("missing_extra", detail, field="format")
    from epochal.formats.onnx.model import write

    return write(model, model_id)


WRITERS: dict[ExportFormat, Writer] = {
    "json": Writer("json", JSON, lambda model, _: model.to_json()),
    "brainjs": Writer("brainjs.json", JSON, lambda model, _: exporting.write(model)),
    "onnx": Writer("onnx", BYTES, _write_onnx),
    "javascript": Writer("mjs", SCRIPT, module.write),
}
