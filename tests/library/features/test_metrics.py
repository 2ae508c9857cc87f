import math

import numpy as np
import pytest

from epochal.features import metrics


def test_classification_figures_match_a_worked_example():
    positive = np.array([0.1, 0.4, 0.6, 0.4, 0.8])
    truth = np.array([0, 0, 0, 1, 1])
    assert metrics.classification(truth, np.stack([1 - positive, positive], 1)) == pytest.approx(
        {
            "accuracy": 3 / 5,
            "balanced_accuracy": (2 / 3 + 1 / 2) / 2,
            "log_loss": -math.log(0.9 * 0.6 * 0.4 * 0.4 * 0.8) / 5,
            "auc": (1 + 0.5 + 0 + 3) / 6,  # of six pairs, one is a tie and one is wrong
        }
    )


def test_detection_figures_match_a_worked_example():
    scores, is_positive = np.array([0.1, 0.4, 0.6, 0.4, 0.8]), np.arange(5) >= 3
    assert metrics.detection(is_positive, scores, scores > 0.2) == pytest.approx(
        {"average_precision": (1 + 2 / 4) / 2, "precision": 2 / 4, "recall": 1, "f1": 2 / 3}
    )


def test_regression_figures_match_a_worked_example():
    figures = metrics.regression(np.array([[1.0], [2], [6]]), np.array([[2.0], [2], [4]]))
    assert figures == pytest.approx({"rmse": math.sqrt(5 / 3), "mae": 1, "r2": 1 - 5 / 14})


def test_figures_that_are_undefined_are_null():
    assert metrics.classification(np.array([1, 1]), np.full((2, 2), 0.5))["auc"] is None
    assert metrics.regression(np.ones((2, 1)), np.zeros((2, 1)))["r2"] is None
