"""Small models with random data, shared by the engine's tests."""

from dataclasses import replace

import numpy as np

from gpu_engine import ArrayBackend, Examples, Model, Network, summarize
from gpu_engine.backends.cpu.backend import CpuBackend
from tests.gpu_engine.backends.cuda.variants import CudaUnderTest

EXACT = ArrayBackend(dtype=np.float64)
CUDA = CudaUnderTest()
BACKENDS = [ArrayBackend(), CpuBackend(), CUDA]
LONGEST = 5


def by_name(backend):
    return backend.name


def dense(units=None, activation="linear", **options):
    return {"type": "dense", "units": units, "activation": activation, **options}


def layer(kind, **options):
    return {"type": kind, **options}


def make_case(layers, shape=(4,), *, loss="mse", rows=6, seed=0, labels=True, **network):
    """A model with no parameter left at 0 or 1, and examples that fit it."""
    random = np.random.default_rng(seed)
    shapes = shape if isinstance(shape, dict) else {"input": shape}
    if isinstance(shape, dict):
        network.setdefault("inputs", list(shapes))
    model = Model.create(Network(layers=layers, **network), shapes, loss, seed)
    jolted = {
        name: (value + random.uniform(-0.1, 0.1, value.shape)).astype(np.float32)
        for name, value in model.parameters.items()
    }
    inputs = {
        name: random.standard_normal(_padded(rows, s), np.float32) for name, s in shapes.items()
    }
    if layers[0]["type"] == "embedding":
        inputs["input"] = random.integers(layers[0]["vocabulary"], size=inputs["input"].shape)
    lengths = {n: random.integers(1, LONGEST + 1, rows) for n, s in shapes.items() if s[0] is None}
    output = _padded(rows, summarize(model.network, shapes, loss).output_shape)
    if loss == "cross_entropy" and labels:
        targets = random.integers(output[-1], size=output[:-1])
    else:
        targets = random.random(output, np.float32)
    return replace(model, parameters=jolted), Examples(inputs, targets, lengths)


def assert_close(actual, expected, tolerance):
    """Each tensor is within `tolerance` of the expected one, relative to its largest value."""
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert np.isfinite(value).all(), name
        bound = tolerance * max(np.abs(value).max(), 0.01)
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=bound, err_msg=name)


def assert_identical(actual, expected):
    assert_close(actual, expected, tolerance=0)


def _padded(rows, shape):
    return (rows, *(extent or LONGEST for extent in shape))
