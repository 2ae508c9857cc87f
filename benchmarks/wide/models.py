"""Export and import, beside moving the same bytes and parsing them."""

import json
from functools import partial

import onnxruntime

from benchmarks.wide.case import Bench, Case, Contest
from benchmarks.wide.columns import one_epoch
from benchmarks.wide.inputs import saved, table
from tests.service import expect

_INPUTS = 200


def _model(bench: Bench, parameters: int, format: str) -> str:
    dataset = bench.upload(saved(table(64, {"number": _INPUTS}), "csv"))
    request = one_epoch(dataset, [max(1, parameters // _INPUTS)])
    if format == "brainjs":  # whose layers all have one activation, and whose target is a number
        options = {"hiddenLayers": [max(1, parameters // _INPUTS)], "iterations": 1}
        rows = [{"input": [at / 2] * _INPUTS, "output": [at]} for at in (0, 1)]
        request = {"data": rows, "brainjs": options}
    return str(bench.api.train(request)["model_id"])


def _exported(bench: Bench, model: str, format: str) -> bytes:
    response = bench.api.get(f"/models/{model}/export", params={"format": format})
    return bytes(response.raise_for_status().content)


def _export(format: str, bench: Bench, parameters: int) -> Contest:
    ours = partial(_exported, bench, _model(bench, parameters, format), format)
    move = bench.moving(data := ours())
    if format == "brainjs":  # its numbers are text, which takes time to write
        document = json.loads(data)
        return Contest(ours, lambda: (json.dumps(document), move()))
    if format == "onnx":
        return Contest(ours, lambda: onnxruntime.InferenceSession(move()))
    return Contest(ours, move)


def _import(format: str, bench: Bench, parameters: int) -> Contest:
    data = _exported(bench, _model(bench, parameters, format), format)
    move = bench.moving(data)

    def parse_and_keep() -> None:
        json.loads(moved := move())
        (bench.folder / "kept").write_bytes(moved)

    return Contest(lambda: expect(bench.send("/models", data), 201), parse_and_keep)


_EXPORTS = {
    "json": "bytes moved",
    "brainjs": "json.dumps, bytes moved",
    "onnx": "bytes moved, onnxruntime loads",
    "javascript": "bytes moved",
}
_IMPORT = "bytes moved, json.loads, written"
CASES = [
    *(
        Case(f"export {format}", 100_000, "parameters", baseline, partial(_export, format))
        for format, baseline in _EXPORTS.items()
    ),
    *(
        Case(f"import {format}", 100_000, "parameters", _IMPORT, partial(_import, format))
        for format in ("json", "brainjs")
    ),
]
