"""Running an export where its users would, and comparing its answers with the service's."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from epochal.features import steps
from epochal.features.encoders import by_keys
from epochal.features.schema import bind
from epochal.features.targets import Classes
from epochal.formats.javascript import module
from epochal.formats.onnx import model as onnx_model
from epochal.inference.rows import columns_of_rows
from epochal.model.tensors import input_tensors, keys_of, target_tensors
from epochal.pipeline import predict_rows
from epochal.tables.hints import Hints
from epochal.tables.values import as_text
from tests.programs import find_program
from tests.tabular import LIMITS

RELATIVE, NEAR_ZERO = 1e-4, 2e-6

_SERVER = """
import { createInterface } from "node:readline";
for await (const line of createInterface({ input: process.stdin })) {
  const [source, call, argument] = JSON.parse(line);
  const exported = await import(`data:text/javascript,${encodeURIComponent(source)}`);
  try {
    console.log(JSON.stringify(exported[call](argument)));
  } catch (error) {
    console.log(JSON.stringify({ error: { ...error, message: error.message } }));
  }
}
"""


class Node:
    """One process of Node.js, which imports each module that it is given."""

    def __init__(self):
        command = [find_program("node"), "--input-type=module", "--eval", _SERVER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, encoding="utf-8", **pipes)

    def call(self, source, argument, function="predict"):
        print(
            json.dumps([source.decode(), function, argument]), file=self.process.stdin, flush=True
        )
        return json.loads(self.process.stdout.readline())


def assert_same(actual, expected):
    """The same JSON, with numbers within the tolerance."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_same([actual[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list):
        for own, other in zip(actual, expected, strict=True):
            assert_same(own, other)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=RELATIVE, abs=NEAR_ZERO)
    else:
        assert (type(actual), actual) == (type(expected), expected)


def check_javascript(node, model, rows):
    answer, expected = node.call(module.write(model, "m"), rows), predict_rows(model, rows)
    assert "error" not in answer, answer
    assert_same(answer.get("probabilities"), expected.probabilities)
    assert_same(answer["predictions"], expected.predictions)
    warned = {(own["code"], own["column"]) for own in answer["warnings"]}
    assert warned >= {(own.code, own.column) for own in expected.warnings}
    assert bool(warned) == bool(expected.warnings)


def load_onnx(data):
    onnx.checker.check_model(data, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(data, options)


def check_onnx(model, rows):
    """Return the graph's operators."""
    data, file = onnx_model.write(model, "m"), model.file
    session, expected = load_onnx(data), predict_rows(model, rows)
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, as_tensors(file, rows)), strict=True))
    for target, decoded in zip(file.targets, expected.decoded, strict=True):
        tensors = [outputs[spec.name] for spec in target_tensors(file, target)]
        if file.per_step:
            tensors = [own[steps.real(expected.lengths)] for own in tensors]
        np.testing.assert_allclose(tensors[-1].reshape(decoded.shape), decoded, RELATIVE, NEAR_ZERO)
        if isinstance(target, Classes):
            assert_same(tensors[0][:, 0].tolist(), target.answers(decoded))
    return [node.op_type for node in onnx.load_from_string(data).graph.node]


def as_tensors(file, rows):
    schema = file.input_schema
    columns = bind(schema, columns_of_rows(rows, schema, LIMITS), Hints())
    tensors = {}
    for spec in input_tensors(file):
        column = columns[spec.name]
        if spec.datatype == "BYTES":
            cells = [row[spec.name] for row in rows]
            labels = [cell if isinstance(cell, str) else as_text(cell) for cell in cells]
            tensors[spec.name] = np.array(labels, object)[:, None]
        elif column.type == "keyed":
            tensors[spec.name] = by_keys(columns, spec.name, keys_of(file, spec.name))[0]
        elif getattr(column, "lengths", None) is not None:
            padded = steps.pad(column.values.astype(float), column.lengths)
            padded[~steps.real(column.lengths)] = np.nan
            tensors[spec.name] = padded
        else:
            tensors[spec.name] = column.values.astype(float).reshape(spec.shape)
    return tensors


def jolted(model, size=0.3):
    """The model with random weights, under which every input matters, with no training."""
    generator = np.random.default_rng(0)

    def noisy(values):
        deviation = size * (values.size / values.shape[-1]) ** -0.5
        return (values + generator.normal(0, deviation, values.shape)).astype(np.float32)

    members = [
        replace(own, parameters={name: noisy(values) for name, values in own.parameters.items()})
        for own in model.members
    ]
    return replace(model, members=members)
