import json
from pathlib import Path

import numpy as np
import pytest
from pydantic.alias_generators import to_snake

from gpu_engine import DefinitionError, gru, gru_cell
from tests.gpu_engine.cases import BACKENDS, by_name

CONFORMANCE = Path(__file__).parents[3] / "shared" / "conformance"


def conformance_cases():
    if not CONFORMANCE.exists():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason="no ../shared/conformance"))]
    files = [json.loads(path.read_text()) for path in sorted(CONFORMANCE.glob("*gru*.json"))]
    assert files
    return [
        pytest.param(case, file["tolerance"], id=case["name"])
        for file in files
        for case in file["cases"]
    ]


def tensor(stored):
    return np.reshape(stored["data"], stored["shape"]).astype(np.float32)


@pytest.mark.parametrize("backend", BACKENDS, ids=by_name)
@pytest.mark.parametrize(("case", "tolerance"), conformance_cases())
def test_conformance(case, tolerance, backend):
    arguments = {to_snake(name): tensor(stored) for name, stored in case["inputs"].items()}
    arguments |= {to_snake(name): value for name, value in case["options"].items()}
    if case["op"] == "gru":
        output, sequence = gru(**arguments, backend=backend)
    else:
        output, sequence = gru_cell(**arguments, backend=backend), None

    expected = {name: tensor(stored) for name, stored in case["expected"].items()}
    np.testing.assert_allclose(output, expected["output"], strict=True, **tolerance)
    if "sequence" in expected:
        np.testing.assert_allclose(sequence, expected["sequence"], strict=True, **tolerance)
    else:
        assert sequence is None


def test_activations_take_webnn_names_and_settings():
    # With zero weights and a zero state: (1 - gate(bias)) * candidate(bias).
    output = gru_cell(
        np.zeros((1, 1)),
        np.zeros((3, 1)),
        np.zeros((3, 1)),
        np.zeros((1, 1)),
        1,
        bias=[1, 0, 5],
        activations=["hardSigmoid", {"type": "clamp", "maxValue": 2}],
    )
    np.testing.assert_allclose(output, [[(1 - 0.7) * 2]], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 4}, r"input has shape \[5, 2, 3\] but needs \[4, any, any\]"),
        ({"hidden_size": 3}, r"weight has shape \[1, 12, 3\] but needs \[1, 9, 3\]"),
        ({"direction": "both"}, r"weight has shape \[1, 12, 3\] but needs \[2, 12, 3\]"),
        ({"recurrent_bias": np.zeros(12)}, r"recurrent_bias has shape \[12\] but needs \[1, 12\]"),
    ],
)
def test_shapes_are_checked_up_front(change, message):
    operands = np.zeros((5, 2, 3)), np.zeros((1, 12, 3)), np.zeros((1, 12, 4))
    with pytest.raises(DefinitionError, match=message):
        gru(*operands, **{"steps": 5, "hidden_size": 4} | change)
