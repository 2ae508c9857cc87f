"""brain.js's `test`."""

# ruff: noqa: N815

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from epochal.evaluation.report import Evaluation
from epochal.tables.columns import Array


class Misclass(BaseModel):
    input: list[float]
    output: list[float] = Field(description="The sample's target.")
    actual: int = Field(description="The model's choice.")
    expected: int | float


class Score(BaseModel):
    """For brain.js models only. From `truePos` on, only for those with one output."""

    error: float | None = Field(None, description="The mean squared error.")
    total: int | None = None
    misclasses: list[Misclass] | None = None
    truePos: int | None = None
    trueNeg: int | None = None
    falsePos: int | None = None
    falseNeg: int | None = None
    precision: float | None = None
    recall: float | None = None
    accuracy: float | None = None


class BrainjsEvaluation(Score, Evaluation):
    pass


def score(inputs: Array, targets: Array, outputs: Array, threshold: float) -> Score:
    outputs = outputs.astype(np.float64)
    is_binary = outputs.shape[1] == 1
    actual = (outputs[:, 0] > threshold).astype(int) if is_binary else outputs.argmax(axis=1)
    expected = targets[:, 0] if is_binary else targets.argmax(axis=1)
    missed = [each[actual != expected].tolist() for each in (inputs, targets, actual, expected)]
    fields = {
        "error": np.square(outputs - targets).mean(),
        "total": len(targets),
        "misclasses": [
            dict(zip(Misclass.model_fields, each, strict=True))
            for each in zip(*missed, strict=True)
        ],
    }
    return Score.model_validate(fields | (_counts(actual, expected) if is_binary else {}))


def _counts(actual: Array, expected: Array) -> dict[str, float]:
    """A target other than 0 or 1 is in none of the four counts."""
    true_neg, false_neg, false_pos, true_pos = (
        int(np.count_nonzero((actual == said) & (expected == truth)))
        for said in (0, 1)
        for truth in (0, 1)
    )
    return {
        "truePos": true_pos,
        "trueNeg": true_neg,
        "falsePos": false_pos,
        "falseNeg": false_neg,
        "precision": true_pos / max(1, true_pos + false_pos),
        "recall": true_pos / max(1, true_pos + false_neg),
        "accuracy": (true_pos + true_neg) / len(actual),
    }


def pooled(tests: list[dict[str, Any]]) -> dict[str, Any]:
    """brain.js's `stats`: the folds' counts summed, and the shares that follow from the sums."""
    counted = ("total", "misclassified", "truePos", "trueNeg", "falsePos", "falseNeg")
    sums = {name: sum(test[name] for test in tests) for name in counted if name in tests[0]}
    if (hits := sums.get("truePos")) is None:
        return sums
    return sums | {
        "precision": hits / max(1, hits + sums["falsePos"]),
        "recall": hits / max(1, hits + sums["falseNeg"]),
        "accuracy": (hits + sums["trueNeg"]) / sums["total"],
    }
