import json

import pytest

from epochal.formats.brainjs import exporting, importing
from epochal.model.document import TrainedModel
from tests.tabular import LIMITS

XOR = [{"input": [a, b], "output": [a ^ b]} for a in (0, 1) for b in (0, 1)]
COLOURS = [
    {"input": {"r": 0.9, "g": 0.1}, "output": {"warm": 1}},
    {"input": {"b": 0.8, "10": 0.2, "2": 0.4}, "output": {"cold": 1}},
    {"input": {}, "output": {"grey": 1, "7": 0.5}},
]


def imported(document, as_written=False):
    """The model as it is once stored, and the warnings."""
    assert importing.is_brainjs(document)
    model = importing.read(document, as_written, LIMITS)
    warnings = model.file.warnings
    return TrainedModel.from_json(model.to_json(), LIMITS), warnings


def exported(model):
    return json.loads(exporting.write(model))


def close_to(expected, atol, rtol=0):
    """Like pytest.approx, but to any depth. Whole numbers must be equal."""
    if isinstance(expected, dict):
        return {name: close_to(value, atol, rtol) for name, value in expected.items()}
    if isinstance(expected, list):
        return [close_to(value, atol, rtol) for value in expected]
    if isinstance(expected, float):
        return pytest.approx(expected, abs=atol + rtol * abs(expected), rel=0)
    return expected
