"""Import and export of brain.js's JSON."""

import json
import math
import subprocess

import numpy as np
import pytest

from epochal.formats.brainjs import importing
from epochal.pipeline import predict_rows
from tests.app.brainjs.helpers import COLOURS, XOR, close_to, exported, imported
from tests.programs import find_program
from tests.service import expect, expect_problem, on_sqlite, warning_codes
from tests.tabular import LIMITS, codes, dense, evaluated, pets, refused, trained

NO_LAYER = {"weights": [], "biases": []}
UNSCALED = {"preprocess": "none", "training": {"epochs": 2}}
RUN_IN_BRAINJS = """
globalThis.self = globalThis.window = globalThis;
const { NeuralNetwork } = require("brain.js/dist/browser.js");
const cases = JSON.parse(require("fs").readFileSync(0, "utf8"));
const plain = (output) => (ArrayBuffer.isView(output) ? Array.from(output) : output);
console.log(JSON.stringify(cases.map(({ model, inputs }) => {
  const network = new NeuralNetwork().fromJSON(model);
  return inputs.map((input) => plain(network.run(input)));
})));
"""


def document(**changes):
    """Two inputs, and the outputs f(a + 2b) and f(-a + 0.5)."""
    layer = {"weights": [[1, 2], [-1, 0]], "biases": [0, 0.5]}
    return {"type": "NeuralNetwork", "sizes": [2, 2], "layers": [NO_LAYER, layer]} | changes


def run(model, row):
    return predict_rows(model, [row]).predictions[0]


def test_the_activation_is_that_of_train_opts_then_of_options_then_sigmoid():
    options = {"activation": "relu", "hiddenLayers": [9], "inputSize": 7}
    training = {"activation": "leaky-relu", "leakyReluAlpha": 0.5, "timeout": None}
    assert run(imported(document(options=options, trainOpts=training))[0], [1, 0]) == [1, -0.25]
    assert run(imported(document(options=options, trainOpts={}))[0], [1, 0]) == [1, 0]
    assert run(imported(document())[0], [0, 0])[0] == 0.5


def test_a_lookup_is_read_by_its_values():
    lookups = {"inputLookup": {"b": 1, "a": 0}, "outputLookup": {"1": 1, "y": 0}}
    model, _ = imported(document(trainOpts={"activation": "relu"}, **lookups))
    assert run(model, {"b": 3}) == {"y": 6, "1": 0.5}


def test_the_likeliest_output_is_the_first_largest_however_low():
    model, _ = imported(document(trainOpts={"activation": "leaky-relu"}))
    assert predict_rows(model, [[1000, -2000], [0.25, 0]]).likely == [1, 0]


def test_the_gpu_class_keeps_its_answers_unless_taken_as_written():
    gpu = document(type="NeuralNetworkGPU", trainOpts={"activation": "leaky-relu"})
    model, warnings = imported(gpu)
    assert codes(warnings) == ["leaky_relu_converted"]
    assert run(model, [2, 0]) == pytest.approx([0.02, 0])
    model, warnings = imported(gpu, as_written=True)
    assert (run(model, [2, 0]), warnings) == (pytest.approx([2, -0.015]), [])


def test_of_a_cross_validation_the_last_fold_with_the_lowest_error_is_taken():
    folds = [
        {"error": error, "network": document(trainOpts={"activation": activation})}
        for error, activation in [(0.1, "relu"), (0.1, "tanh"), (0.2, "sigmoid")]
    ]
    model, warnings = imported({"sets": folds, "avgs": {}, "stats": {}})
    assert (model.file.brainjs.activation, codes(warnings)) == ("tanh", ["fold_chosen"])


def test_the_threshold_of_test_is_strict_and_comes_from_the_file():
    layers = [NO_LAYER, {"weights": [[1]], "biases": [0]}]
    settings = {"options": {"binaryThresh": 2}, "trainOpts": {"activation": "relu"}}
    model, _ = imported(document(sizes=[1, 1], layers=layers, **settings))
    samples = [{"input": [x], "output": [y]} for x, y in [(2, 1), (3, 1), (3, 0), (0, 0), (0, 0.5)]]
    test = evaluated(model, samples)
    assert [test[name] for name in ("truePos", "trueNeg", "falsePos", "falseNeg")] == [1, 1, 1, 1]
    assert (test["accuracy"], [miss["expected"] for miss in test["misclasses"]]) == (
        0.4,
        [1, 0, 0.5],
    )


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"sizes": [3, 2]}, "layers.1.weights"),
        ({"sizes": [2, 2, 1]}, "layers"),
        ({"sizes": [0, 0]}, "sizes.0"),
        ({"layers": [NO_LAYER, NO_LAYER]}, "layers.1.weights"),
        ({"layers": [NO_LAYER, {"weights": [[1, 1]] * 2, "biases": [1]}]}, "layers.1.biases"),
        ({"layers": [NO_LAYER, {"weights": [[1, None]], "biases": []}]}, "layers.1.weights.0.1"),
        ({"layers": [NO_LAYER, {"weights": [[1, 1e39]] * 2, "biases": [1, 1]}]}, "layers.1"),
        ({"inputLookup": {"a": 0, "b": 0}}, "inputLookup"),
        ({"outputLookup": {"a": 1, "b": 2}}, "outputLookup"),
        ({"trainOpts": {"activation": "swish"}}, "trainOpts.activation"),
    ],
)
def test_a_damaged_file_is_refused_with_the_part_at_fault(changes, field):
    with refused("damaged_model", field=field):
        imported(document(**changes))


def test_a_model_of_version_1_answers_by_its_named_weights():
    output = {"dark": {"bias": 1, "weights": {"b": -2, "r": 0.5}}}
    old = {"sizes": [2, 1], "layers": [{"r": {}, "b": {}}, output], "activation": "tanh"}

    model = importing.read(old | {"inputLookup": True, "outputLookup": True}, False, LIMITS)

    [answer] = predict_rows(model, [{"r": 1, "b": 0.5}]).predictions
    assert answer == {"dark": pytest.approx(math.tanh(0.5))}
    with refused("damaged_model", field="layers.1"):
        imported(old | {"layers": [{"r": {}}, output]})


def test_brainjs_recurrent_classes_are_named():
    with refused("foreign_model", "LSTMTimeStep"):
        imported({"type": "LSTMTimeStep"})


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        ({"target": "kind"}, "softmax"),
        ({"network": dense(3), **UNSCALED}, "activations"),
        ({"network": dense(3, activation="tanh"), "preprocess": "auto"}, "scales its inputs"),
        (
            {"network": dense(activation="tanh"), "features": ["weight", "coat"], **UNSCALED},
            "input",
        ),
        ({"network": {"layers": [{"type": "layer_norm"}, {"type": "dense"}]}}, "layer_norm"),
    ],
)
def test_a_model_that_brainjs_would_answer_otherwise_is_refused_with_the_reason(job, reason):
    model = trained(pets(12), **{"target": "food", "features": ["weight"], **UNSCALED} | job)
    with refused("cannot_export", reason):
        exported(model)


@on_sqlite
def test_warnings_and_refusals_reach_the_client(api):
    layers = [NO_LAYER, {"weights": [[1, 1]], "biases": [0]}]
    gpu = document(type="NeuralNetworkGPU", sizes=[2, 1], layers=layers)
    assert warning_codes(expect(api.post("/models", json=gpu), 201)) == ["inputs_cut_in_training"]
    job = api.train({"data": XOR, "training": {"epochs": 1}})
    response = api.get(f"/models/{job['model_id']}/export", params={"format": "brainjs"})
    expect_problem(response, 422, "cannot_export")


def test_exports_load_in_real_brainjs_and_predict_the_same(tmp_path):
    node, npm = find_program("node"), find_program("npm")
    install = [npm, "install", "--ignore-scripts", "--legacy-peer-deps", "--no-audit"]
    subprocess.run([*install, "--prefix", tmp_path, "brain.js@2.0.0-beta.24"], check=True)
    leaky = {"activation": "leaky-relu", "leakyReluAlpha": 0.3, "hiddenLayers": [4, 3]}
    apart = [{"type": "dense", "units": 3, "bias": False}, {"type": "sigmoid"}, {"type": "dropout"}]
    jobs = [
        (XOR, {"brainjs": {"iterations": 20, "momentum": 0, "timeout": 1e6}}),
        (XOR, {"brainjs": {"iterations": 20, "praxis": "adam", "hiddenLayers": []}}),
        (COLOURS, {"brainjs": {"iterations": 20, **leaky}}),
        (COLOURS, {"network": dense(5, activation="tanh"), **UNSCALED}),
        (XOR, {"network": {"layers": [*apart, {"type": "dense"}]}, **UNSCALED}),
    ]
    cases, expected = [], []
    for samples, job in jobs:
        model, inputs = trained(samples, **job), [sample["input"] for sample in samples]
        cases.append({"model": exported(model), "inputs": inputs})
        expected.append(predict_rows(model, inputs).predictions)
    rows = [
        {"x": x, "2": -x * x, "big": ["no", "yes"][int(x > 0)]}
        for x in np.linspace(-1, 1, 8).tolist()
    ]
    model = trained(rows, target="big", network=dense(units=1), **UNSCALED)
    cases.append({"model": exported(model), "inputs": rows})
    expected.append([{"yes": row["yes"]} for row in predict_rows(model, rows).probabilities])

    command = [node, "--eval", RUN_IN_BRAINJS]
    output = subprocess.check_output(command, input=json.dumps(cases), text=True, cwd=tmp_path)

    assert json.loads(output) == close_to(expected, atol=1e-6)
