from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from gpu_engine import Layer, differentiate
from gpu_engine.backends.cpu.backend import CpuBackend
from gpu_engine.definition.activations import FUNCTIONS
from gpu_engine.definition.base import variants_of
from gpu_engine.definition.losses import LossName, Quantile
from tests.gpu_engine.cases import EXACT, assert_close, dense, layer, make_case

SEQUENCE, VARYING, IMAGE = (4, 3), (None, 3), (5, 6, 2)
SHARED = [{"name": "w"}, {"name": "b"}]

CASES = {
    "dense": ([dense(5, "tanh"), dense(3, bias=False)], (4,)),
    "dense on each step": ([dense(5, "tanh"), dense(3)], VARYING),
    **{name: ([dense(5), layer(name), dense(3, name)], (4,)) for name in FUNCTIONS},
    "activation settings": (
        [
            dense(5, {"type": "leaky_relu", "alpha": -0.3}),
            layer("activation", activation={"type": "softplus", "steepness": 3}),
            dense(5, {"type": "clamp", "min_value": -0.4, "max_value": 0.4}),
            layer("elu", alpha=2),
        ],
        (4,),
    ),
    "dropout": ([dense(8), layer("dropout", rate=0.3), dense(2)], (4,)),
    "embedding": ([layer("embedding", vocabulary=7, units=3), layer("global_avg_pool")], (None,)),
    "conv2d": ([layer("conv2d", filters=3, padding="same"), layer("conv2d", filters=2)], IMAGE),
    "conv2d strided": ([layer("conv2d", filters=3, kernel=[2, 3], stride=2, padding=1)], IMAGE),
    "max_pool2d": ([dense(3), layer("max_pool2d"), layer("flatten"), dense(2)], IMAGE),
    "max_pool2d overlapping": ([layer("max_pool2d", size=3, stride=2, padding="same")], IMAGE),
    "avg_pool2d": ([layer("avg_pool2d", size=3, stride=1, padding=1), layer("avg_pool2d")], IMAGE),
    "reshape": ([dense(6), layer("reshape", shape=[3, 2]), dense(2)], (4,)),
    "batch_norm": ([dense(5, bias=False), layer("batch_norm"), dense(2)], (4,)),
    "batch_norm on images": ([layer("batch_norm"), layer("global_avg_pool")], IMAGE),
    "batch_norm on sequences": ([layer("batch_norm"), dense(2)], VARYING),
    "scale": ([dense(5), layer("scale"), dense(2)], VARYING),
    "layer_norm": ([dense(5), layer("layer_norm")], SEQUENCE),
    "add": ([dense(4, "tanh", name="a"), layer("add", inputs=["a", "input", "a"])], (4,)),
    "concat": ([dense(2, "tanh", name="a"), layer("concat", inputs=["input", "a"])], VARYING),
    "sequential": ([layer("sequential", layers=[dense(3, "tanh"), dense(2)]), dense(2)], (4,)),
    "shared weights": ([dense(4, "tanh", params=SHARED), dense(4, params=SHARED)], (4,)),
    "gru": ([layer("gru", units=4, return_sequence=True), layer("gru", units=2)], SEQUENCE),
    "gru both ways": ([layer("gru", units=3, direction="both", layout="rzn")], VARYING),
    "gru reset before": (
        [layer("gru", units=3, reset_after=False, direction="backward", bias=False)],
        VARYING,
    ),
    "gru from a state": (
        [layer("gru", units=2, direction="both", activations=["tanh", "softplus"])],
        {"input": VARYING, "state": (4,)},
    ),
    "lstm": ([layer("lstm", units=3, direction="both", return_sequence=True)], VARYING),
    "lstm from states": ([layer("lstm", units=2)], {"input": SEQUENCE, "h": (2,), "c": (2,)}),
    "rnn": ([layer("rnn", units=3, recurrent_bias=False), dense(2)], VARYING),
    "one step": ([layer("gru", units=1)], (1, 1)),
}


def numerical_gradients(loss_at, tensors):
    """Central differences of `loss_at(tensors)` for every number in the tensors."""
    found = {name: np.zeros(tensor.shape) for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        for index in np.ndindex(tensor.shape):
            nudge = np.zeros(tensor.shape)
            nudge[index] = 1e-6
            above, below = (loss_at({name: tensor + sign * nudge}) for sign in (1, -1))
            found[name][index] = (above - below) / 2e-6
    return found


def check_gradients(model, examples, scale=1):
    def at_parameters(changed):
        nudged = replace(model, parameters=model.parameters | changed)
        return scale * differentiate(nudged, examples, EXACT).loss

    def at_inputs(changed):
        nudged = replace(examples, inputs=examples.inputs | changed)
        return scale * differentiate(model, nudged, EXACT).loss

    exact, native = (differentiate(model, examples, on) for on in (EXACT, CpuBackend()))
    learned = {name: value for name, value in model.parameters.items() if "running" not in name}
    numbers = {name: value for name, value in examples.inputs.items() if value.dtype.kind == "f"}
    assert_close(exact.parameters, numerical_gradients(at_parameters, learned), 2e-6)
    assert_close(exact.inputs, numerical_gradients(at_inputs, numbers), 2e-6)
    assert_close(native.parameters | native.inputs, exact.parameters | exact.inputs, 2e-5)
    assert native.loss == pytest.approx(exact.loss, rel=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_layer_gradients_match_finite_differences(name):
    check_gradients(*make_case(*CASES[name], rows=3, force_backward=True))


def test_every_layer_has_a_gradient_case():
    tested = {entry["type"] for layers, _ in CASES.values() for entry in layers}
    kinds = (get_args(variant.model_fields["type"].annotation) for variant in variants_of(Layer))
    assert {name for names in kinds for name in names} == tested


@pytest.mark.parametrize("labels", [True, False])
@pytest.mark.parametrize("loss", [*get_args(LossName), Quantile(level=0.8)], ids=str)
def test_loss_gradients_match_finite_differences(loss, labels):
    model, examples = make_case([dense(3)], loss=loss, labels=labels, force_backward=True)
    weighted = replace(examples, weights=np.linspace(0.5, 2, len(examples)))
    # brainjs descends half the sum over its 3 outputs, and reports their mean.
    check_gradients(model, weighted, scale=3 / 2 if loss == "brainjs" else 1)


@pytest.mark.parametrize("backend", [EXACT, CpuBackend()])
def test_a_tie_in_a_pooling_window_sends_the_gradient_to_one_cell(backend):
    model, examples = make_case([layer("max_pool2d")], (2, 2, 1), rows=1, force_backward=True)
    flat = replace(examples, inputs={"input": np.full((1, 2, 2, 1), 3.0)}, targets=np.ones(1))
    assert differentiate(model, flat, backend).inputs["input"].ravel().tolist() == [4, 0, 0, 0]
