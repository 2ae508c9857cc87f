"""Every layer and activation, in both formats."""

import pytest

from epochal.features.encoders import Tensor
from epochal.features.preprocessing import Input, Preprocessing
from epochal.features.scaling import unchanged
from epochal.features.schema import ColumnSchema
from epochal.features.targets import Values
from epochal.formats.javascript import module
from epochal.formats.onnx import model as onnx_model
from epochal.model.document import ModelFile, TrainedModel
from epochal.spec.job import TrainingSpec
from gpu_engine import Flatten, summarize
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import ROWS, broadcast
from tests.gpu_engine.cases import dense, layer, make_case
from tests.gpu_engine.random_networks import KINDS, random_case

# Its own tests demand a case for each layer and activation that exists.
from tests.gpu_engine.test_differentiation import CASES, IMAGE, VARYING
from tests.library.formats.runtimes import check_javascript, check_onnx
from tests.tabular import refused

MORE_CASES = {
    **{
        f"{kind} {direction} {returns}": (
            [layer(kind, units=3, direction=direction, return_sequence=returns, **options)],
            {"input": VARYING, "state": (6 if direction == "both" else 3,)},
        )
        for kind, options in [
            ("gru", {"activations": ["sigmoid", "relu"]}),
            ("lstm", {}),
            ("rnn", {"activation": "relu"}),
        ]
        for direction in ("forward", "backward", "both")
        for returns in (False, True)
    },
    "a cell that ONNX lacks": (
        [layer("rnn", units=3, activation="gelu", direction="both", return_sequence=True)],
        VARYING,
    ),
    "two lengths": (
        [
            layer("lstm", units=2, inputs=["a"], name="first"),
            layer("global_avg_pool", inputs=["b"], name="second"),
            layer("concat", inputs=["first", "second"]),
        ],
        {"a": VARYING, "b": (None, 2)},
    ),
}


def as_trained(model, examples):
    """A network as a model whose columns are its inputs, and its examples as rows."""
    inputs, columns, cells = [], [], {}
    for name, shape in model.inputs.items():
        columns.append(ColumnSchema(name=name, type="array", shape=shape))
        steps = None if shape[0] else 2
        encoder = Tensor(column=name, shape=shape, scaling=unchanged([0.0]), steps=steps)
        inputs.append(Input(name=name, encoders=[encoder], shaped=True, indices=len(shape) == 1))
        lengths = examples.lengths.get(name, [None] * len(examples))
        cells[name] = [v[:n].tolist() for v, n in zip(examples.inputs[name], lengths, strict=True)]
    shape = summarize(model.network, model.inputs, model.loss).output_shape
    target = ColumnSchema(name="y", type="array", shape=tuple(filter(None, shape)))
    file = ModelFile(
        task="regression",
        preprocess="none",
        preprocessing=Preprocessing(columns=columns, inputs=inputs),
        targets=[Values.unscaled(target, None)],
        per_step=None if shape[0] else columns[0].name,
        training=TrainingSpec(),
        metrics={},
        networks=[model.to_document()],
    )
    rows = [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    return TrainedModel(file, [model]), rows


@pytest.mark.parametrize("case", CASES | MORE_CASES)
def test_a_layer_answers_the_same_in_both_formats(node, case):
    model, rows = as_trained(*make_case(*(CASES | MORE_CASES)[case]))
    check_onnx(model, rows)
    check_javascript(node, model, rows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_random_network_answers_the_same_in_both_formats(node, kind, seed):
    model, rows = as_trained(*random_case(kind, seed)[:2])
    check_onnx(model, rows[:5])
    check_javascript(node, model, rows[:5])


@pytest.mark.parametrize(
    ("layers", "shape", "operators"),
    [
        ([dense(3, "selu"), dense(2, "softmax")], (4,), "Gemm Selu Gemm Softmax"),
        ([layer("gru", units=2, direction="both")], (4, 3), "Transpose GRU Transpose Reshape"),
        ([layer("lstm", units=2)], (4, 3), "Transpose LSTM Transpose Reshape"),
        (
            [layer("conv2d", filters=2, padding="same"), layer("max_pool2d")] * 2 + ["flatten"],
            IMAGE,
            "Transpose Conv Relu MaxPool Conv Relu MaxPool Transpose Reshape",
        ),
    ],
)
def test_onnx_has_its_own_operators_and_no_needless_ones(layers, shape, operators):
    found = check_onnx(*as_trained(*make_case(layers, shape)))
    assert " ".join(found) == f"IsNaN Where Cast {operators} Cast"


def test_a_new_layer_needs_no_export_code(node, monkeypatch):
    def lower(self, scope, x, others):
        patches = fn.window(fn.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)], 0.5), (2, 3), (2, 1))
        waves = fn.cos(fn.transpose(patches, (0, 5, 1, 2, 3, 4)))
        sums = fn.reshape(fn.sum_to(waves, (ROWS, 2, 1, 1, 2, 1)), (ROWS, 4))
        return fn.concat_last([sums, broadcast(fn.positions((2,)), (ROWS, 2))])

    monkeypatch.setattr(Flatten, "lower", lower)
    model, rows = as_trained(*make_case([layer("flatten")], IMAGE))
    check_onnx(model, rows)
    check_javascript(node, model, rows)


@pytest.mark.parametrize("write", [onnx_model.write, module.write])
@pytest.mark.parametrize(
    ("lower", "cause"),
    [(lambda x: x * x.shape[1], "padded length"), (lambda x: x * fn.live_rows(), "Counter")],
)
def test_a_layer_whose_answer_depends_on_its_batch_is_refused(monkeypatch, write, lower, cause):
    monkeypatch.setattr(Flatten, "lower", lambda self, scope, x, others: lower(x))
    model, _ = as_trained(*make_case([layer("flatten")], VARYING))
    with refused("cannot_export", cause):
        write(model, "m")
