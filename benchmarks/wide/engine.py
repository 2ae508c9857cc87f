"""The engine as a library: compiling, each layer and optimizer, and checkpoints."""

import io
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import jax
import numpy as np
import optax
import torch
from torch import nn

from benchmarks.wide.case import Bench, Case, Contest
from gpu_engine import Checkpoint, Examples, Model, Network, Training, train

_BATCH, _WIDTH, _CLASSES = 64, 64, 10
_VECTOR, _IMAGE, _SEQUENCE = (_WIDTH,), (12, 12, 8), (16, 16)
Layers = list[dict[str, Any]]


class _Apply(nn.Module):
    def __init__(self, function: Callable[..., Any], *modules: nn.Module) -> None:
        super().__init__()
        self.function, self.inner = function, nn.ModuleList(modules)

    def forward(self, x: torch.Tensor) -> Any:
        return self.function(x, *(module(x) for module in self.inner))


def _recurrent(module: type[nn.RNNBase]) -> nn.Module:
    return _Apply(lambda _, states: states[0][:, -1], module(16, 32, batch_first=True))


def _on_image(module: nn.Module) -> nn.Module:
    return nn.Sequential(_Apply(lambda x: x.permute(0, 3, 1, 2)), module)


_DENSE = {"type": "dense", "units": _WIDTH, "name": "inner"}
_BOTH = {"inputs": ["input", "inner"]}
_LINEAR = partial(nn.LazyLinear, _WIDTH)
# For each layer: a row's shape, and what stands before a last dense layer on each side.
_LAYERS: dict[str, tuple[tuple[int, ...], Layers, Callable[[], nn.Module]]] = {
    "dense": (_VECTOR, [_DENSE], _LINEAR),
    "activation": (_VECTOR, [_DENSE, {"type": "gelu"}], lambda: _after_dense(nn.GELU())),
    "dropout": (_VECTOR, [_DENSE, {"type": "dropout"}], lambda: _after_dense(nn.Dropout())),
    "batch_norm": (
        _VECTOR,
        [_DENSE, {"type": "batch_norm"}],
        lambda: _after_dense(nn.BatchNorm1d(_WIDTH)),
    ),
    "layer_norm": (
        _VECTOR,
        [_DENSE, {"type": "layer_norm"}],
        lambda: _after_dense(nn.LayerNorm(_WIDTH)),
    ),
    "scale": (
        _VECTOR,
        [{"type": "scale"}],
        lambda: _Apply(
            lambda x, scale: x * scale,
            nn.Sequential(_Apply(lambda _: torch.ones(1)), nn.Linear(1, _WIDTH, bias=False)),
        ),
    ),
    "add": (_VECTOR, [_DENSE, {"type": "add", **_BOTH}], lambda: _Apply(torch.add, _LINEAR())),
    "concat": (
        _VECTOR,
        [_DENSE, {"type": "concat", **_BOTH}],
        lambda: _Apply(lambda *parts: torch.cat(parts, 1), _LINEAR()),
    ),
    "reshape, global_avg_pool": (
        _VECTOR,
        [_DENSE, {"type": "reshape", "shape": [4, -1]}, {"type": "global_avg_pool"}],
        lambda: _after_dense(_Apply(lambda x: x.reshape(len(x), 4, -1).mean(1))),
    ),
    "embedding": (
        (8,),
        [{"type": "embedding", "vocabulary": 1_000, "units": 16}],
        lambda: nn.Sequential(_Apply(torch.Tensor.long), nn.Embedding(1_000, 16)),
    ),
    "conv2d": (
        _IMAGE,
        [{"type": "conv2d", "filters": 16, "activation": "linear"}],
        lambda: _on_image(nn.Conv2d(8, 16, 3)),
    ),
    "max_pool2d": (
        _IMAGE,
        [_DENSE | {"units": 8}, {"type": "max_pool2d"}],
        lambda: nn.Sequential(nn.Linear(8, 8), _on_image(nn.MaxPool2d(2))),
    ),
    "avg_pool2d": (
        _IMAGE,
        [_DENSE | {"units": 8}, {"type": "avg_pool2d"}],
        lambda: nn.Sequential(nn.Linear(8, 8), _on_image(nn.AvgPool2d(2))),
    ),
    "gru": (_SEQUENCE, [{"type": "gru", "units": 32}], partial(_recurrent, nn.GRU)),
    "lstm": (_SEQUENCE, [{"type": "lstm", "units": 32}], partial(_recurrent, nn.LSTM)),
    "rnn": (_SEQUENCE, [{"type": "rnn", "units": 32}], partial(_recurrent, nn.RNN)),
}
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": partial(torch.optim.SGD, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, fused=True),
    "rmsprop": torch.optim.RMSprop,
    "adadelta": torch.optim.Adadelta,
}


def _after_dense(module: nn.Module) -> nn.Module:
    return nn.Sequential(_LINEAR(), module)


def _model(layers: Layers, shape: tuple[int, ...]) -> Model:
    ending = [{"type": "flatten"}, {"type": "dense", "units": _CLASSES}]
    network = Network.model_validate({"layers": layers + ending})
    return Model.create(network, {"input": shape}, "cross_entropy", seed=0)


def _examples(rows: int, shape: tuple[int, ...], are_indices: bool = False) -> Examples:
    random = np.random.default_rng(rows)
    inputs = random.random((rows, *shape), np.float32)
    inputs = np.floor(inputs * 1_000) if are_indices else inputs
    return Examples({"input": inputs}, random.integers(_CLASSES, size=rows))


def _one_epoch(optimizer: str = "adam") -> Training:
    options = {"optimizer": {"type": optimizer}, "epochs": 1, "batch_size": _BATCH}
    return Training.model_validate(options)


def _epoch(layer: str, optimizer: str, _: Bench, rows: int) -> Contest:
    """Our time includes planning the program anew, though not compiling it."""
    shape, layers, module = _LAYERS[layer]
    examples = _examples(rows, shape, are_indices=layer == "embedding")
    ours = partial(train, _model(layers, shape), _one_epoch(optimizer), examples)
    ours()
    inputs, labels = torch.tensor(examples.inputs["input"]), torch.tensor(examples.targets)
    network = nn.Sequential(module(), nn.Flatten(), nn.LazyLinear(_CLASSES))
    network(inputs[:_BATCH])
    descent = _OPTIMIZERS[optimizer](network.parameters())

    def with_pytorch() -> None:
        for batch in torch.randperm(rows).split(_BATCH):
            descent.zero_grad()
            nn.functional.cross_entropy(network(inputs[batch]), labels[batch]).backward()
            descent.step()

    return Contest(ours, with_pytorch)


_unseen_widths = count(17)  # so that neither side finds the program in its cache


def _compile(_: Bench, depth: int) -> Contest:
    def ours() -> None:
        hidden = {"type": "dense", "units": next(_unseen_widths), "activation": "tanh"}
        train(_model([hidden] * depth, _VECTOR), _one_epoch(), _examples(_BATCH, _VECTOR))

    def with_jax() -> None:
        width, adam = next(_unseen_widths), optax.adam(0.001)
        layers = [(np.ones((width, width), "f"), np.ones(width, "f"))] * (depth + 1)

        def loss(layers: Any, x: Any) -> Any:
            for weight, bias in layers:
                x = jax.numpy.tanh(x @ weight + bias)
            return jax.nn.logsumexp(x, axis=1).mean()

        def step(layers: Any, state: Any, x: Any) -> Any:
            changes, state = adam.update(jax.grad(loss)(layers, x), state)
            return optax.apply_updates(layers, changes), state

        state = jax.eval_shape(adam.init, layers)
        jax.jit(step).lower(layers, state, np.ones((_BATCH, width), "f")).compile()

    return Contest(ours, with_jax)


def _checkpoint(_: Bench, parameters: int) -> Contest:
    model = _model([_DENSE | {"units": max(1, parameters // (_WIDTH + _CLASSES))}], _VECTOR)
    checkpoint = train(model, _one_epoch(), _examples(_BATCH, _VECTOR)).checkpoint
    tensors = [torch.tensor(tensor) for tensor in checkpoint.best_state.values()]

    def with_pytorch() -> None:
        torch.save(tensors, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()))

    return Contest(lambda: Checkpoint.from_bytes(checkpoint.to_bytes()), with_pytorch)


_EAGER = "an epoch in eager PyTorch"
CASES = [
    Case("compile", 2, "layers", "jax.jit of a training step", _compile),
    *(Case(f"layer {own}", 2_048, "rows", _EAGER, partial(_epoch, own, "adam")) for own in _LAYERS),
    *(
        Case(f"optimizer {own}", 2_048, "rows", _EAGER, partial(_epoch, "dense", own))
        for own in _OPTIMIZERS
    ),
    Case("checkpoint", 500_000, "parameters", "torch.save, torch.load", _checkpoint),
]
