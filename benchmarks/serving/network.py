"""The 30-64-3 network of both peers. They run in this folder, each in its own environment."""

import numpy as np

_random = np.random.default_rng(0)
_HIDDEN, _HIDDEN_BIAS, _OUTPUT, _OUTPUT_BIAS = (
    _random.normal(0, 0.2, shape).astype(np.float32) for shape in [(30, 64), 64, (64, 3), 3]
)


def probabilities_of(rows: np.ndarray) -> np.ndarray:
    scores = np.maximum(rows @ _HIDDEN + _HIDDEN_BIAS, 0) @ _OUTPUT + _OUTPUT_BIAS
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
