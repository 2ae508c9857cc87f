import base64
from dataclasses import replace

import numpy as np
import pytest

from gpu_engine import DefinitionError, Examples, Model, ModelDocument, train
from tests.gpu_engine.cases import BACKENDS, by_name, dense, layer, make_case
from tests.gpu_engine.random_networks import random_case


@pytest.mark.parametrize("backend", BACKENDS, ids=by_name)
@pytest.mark.parametrize("kind", ["table", "sequence", "image"])
def test_a_model_survives_json_exactly(kind, backend):
    model, examples, training = random_case(kind, 1)
    model = train(model, training, examples, backend=backend).model
    # NumPy rounds a product differently if a matrix is laid out differently.
    assert all(tensor.flags.c_contiguous for tensor in model.parameters.values())
    text = model.to_document().model_dump_json()
    loaded = Model.from_document(ModelDocument.model_validate_json(text))
    assert loaded.to_document().model_dump_json() == text
    np.testing.assert_array_equal(loaded.predict(examples), model.predict(examples))


def floats(*numbers):
    return base64.b64encode(np.array(numbers, "<f4")).decode()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"0.bias": None}, "'0.bias' is missing"),
        ({"1.bias": {"shape": [2], "data": floats(1, 2)}}, "no parameter '1.bias'"),
        ({"0.bias": {"shape": [3], "data": floats(1, 2, 3)}}, r"has shape \[3\] but needs \[2\]"),
        ({"0.bias": {"shape": [2], "data": floats(1)}}, "does not fill its shape"),
        ({"0.bias": {"shape": [2], "data": "é!"}}, "not base64"),
        ({"0.bias": {"shape": [2], "data": floats(1, np.nan)}}, "not finite"),
    ],
)
def test_a_damaged_document_is_refused_with_the_cause(parameters, message):
    document = make_case([dense(2)])[0].to_document().model_dump()
    changed = document["parameters"] | parameters
    document["parameters"] = {name: tensor for name, tensor in changed.items() if tensor}
    with pytest.raises(DefinitionError, match=message):
        Model.from_document(ModelDocument.model_validate(document))


@pytest.mark.parametrize(
    ("loss", "ending"), [("cross_entropy", "softmax"), ("binary_cross_entropy", "sigmoid")]
)
def test_cross_entropies_predict_probabilities_with_or_without_a_last_activation(loss, ending):
    bare, examples = make_case([dense(3)], loss=loss)
    ended = replace(make_case([dense(3, ending)], loss="mse")[0], parameters=bare.parameters)
    expected = ended.predict(examples)
    np.testing.assert_array_equal(bare.predict(examples), expected)
    np.testing.assert_array_equal(replace(ended, loss=loss).predict(examples), expected)


@pytest.mark.parametrize("backend", BACKENDS, ids=by_name)
def test_a_sequences_prediction_does_not_depend_on_its_batch_or_padding(backend):
    layers = [
        layer("gru", units=5, direction="both", return_sequence=True),
        layer("batch_norm"),
        layer("lstm", units=4, direction="backward", return_sequence=True, name="steps"),
        layer("rnn", units=3, name="last"),
        layer("global_avg_pool", inputs=["steps"], name="mean"),
        layer("concat", inputs=["last", "mean"]),
    ]
    model, examples = make_case(layers, (None, 3), rows=12)
    together = model.predict(examples, backend)
    for row, length in enumerate(examples.lengths["input"]):
        alone = Examples(
            {"input": examples.inputs["input"][row : row + 1, :length]},
            lengths={"input": np.array([length])},
        )
        np.testing.assert_allclose(model.predict(alone)[0], together[row], atol=1e-6)


def test_no_rows_give_no_predictions():
    model, _ = make_case([dense(2)])
    assert model.predict(Examples({"input": np.zeros((0, 4))})).shape == (0, 2)


@pytest.mark.parametrize("index", [-1, 5, 1.5, np.nan])
def test_an_index_outside_an_embedding_is_refused(index):
    model, _ = make_case([layer("embedding", vocabulary=5, units=2)])
    with pytest.raises(DefinitionError, match="whole numbers from 0 to 4"):
        model.predict(Examples({"input": np.array([[0, 1, index, 4]])}))
