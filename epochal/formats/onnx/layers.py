"""ONNX's own operators for whole layers, which runtimes have fast kernels for.

Whatever is not found here is written in primitives.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from epochal.formats.onnx.nodes import ABSENT, FLOAT, INT32, OnnxValue
from epochal.formats.onnx.primitives import Translation
from gpu_engine import Gru, Lstm, Rnn
from gpu_engine.definition.activations import Activation, name_of
from gpu_engine.definition.scope import Activated, LoweringContext, Pooling, Recurrence
from gpu_engine.graph.values import ROWS, Array, Assemble, MatMul, Value, Window

# Each has the same settings and defaults in ONNX as here.
_ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "leaky_relu": "LeakyRelu",
    "elu": "Elu",
    "selu": "Selu",
    "hard_sigmoid": "HardSigmoid",
    "hard_swish": "HardSwish",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
}
_IN_CELLS = ("relu", "sigmoid", "tanh")
_DIRECTIONS = {"forward": "forward", "backward": "reverse", "both": "bidirectional"}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def whole_layer(context: LoweringContext, graph: Translation, value: Value) -> OnnxValue | None:
    if value in context.recurrences:
        return _recurrent(graph, context.recurrences[value], context.lengths)
    if value in context.poolings:
        return _pooling(graph, context.poolings[value])
    if value in context.activated:
        return _activation(graph, context.activated[value])
    return _affine(graph, *context.biased.get(value, (value,)))


def _activation(graph: Translation, activated: Activated) -> OnnxValue | None:
    chosen, nodes = activated.activation, graph.nodes
    if (op := _ACTIVATIONS.get(name_of(chosen))) is None:
        return None
    settings = {} if isinstance(chosen, str) else chosen.settings
    x = graph.tensor(activated.before)
    # An image keeps its channels first from one layer to the next.
    x, axes = (x, []) if op.endswith("Softmax") else nodes.untransposed(x)
    attributes: dict[str, Any] = {name: float(setting) for name, setting in settings.items()}
    result = nodes.add(op, x, **attributes)
    return nodes.transpose(result, axes) if axes else result


def _affine(graph: Translation, product: Value, *bias: Value) -> OnnxValue | None:
    if not isinstance(product, MatMul):
        return None
    nodes, (x, weight) = graph.nodes, product.operands
    if bias and len(x.shape) == len(weight.shape) == 2:
        return nodes.add("Gemm", *map(graph.tensor, (x, weight, *bias)))
    kernel = graph.known(weight)
    if not isinstance(x, Window) or kernel is None or (product.depth, kernel.ndim) != (3, 4):
        return None
    (image,), pads = x.operands, [0] * 4
    if isinstance(image, Assemble) and len(image.operands) == 1 and image.fill == 0:
        (before,), (inner,) = image.starts, image.operands
        if inner.shape[-1] == image.shape[-1]:
            after = np.subtract(image.shape, inner.shape) - before
            image, pads = inner, [*before[1:3], *after[1:3].tolist()]
    inputs = [
        nodes.transpose(graph.tensor(image), _CHANNELS_FIRST),
        nodes.constant(kernel.transpose(3, 2, 0, 1), FLOAT),
        *map(graph.tensor, bias),
    ]
    return nodes.transpose(nodes.add("Conv", *inputs, strides=x.stride, pads=pads), _CHANNELS_LAST)


def _pooling(graph: Translation, pooling: Pooling) -> OnnxValue:
    nodes, shape = graph.nodes, pooling.x.shape
    image = graph.reshaped(graph.tensor(pooling.x), shape, (*shape, 1)[:4])
    pooled = nodes.add(
        "MaxPool" if pooling.fold == "maximum" else "AveragePool",
        nodes.transpose(image, _CHANNELS_FIRST),
        kernel_shape=pooling.size,
        strides=pooling.stride,
        pads=[margin[side] for side in (0, 1) for margin in pooling.margins],
    )
    return nodes.transpose(pooled, _CHANNELS_LAST)


def _recurrent(
    graph: Translation, recurrence: Recurrence, lengths: Mapping[Value, Value]
) -> OnnxValue | None:
    nodes, layer, x = graph.nodes, recurrence.layer, recurrence.x
    attributes: dict[str, Any] = {}
    activations: tuple[Activation, ...]
    match layer:
        case Gru():
            gates = [0, 1, 2] if layer.layout == "zrn" else [1, 0, 2]
            activations, attributes["linear_before_reset"] = layer.activations, layer.reset_after
        case Lstm():
            gates, activations = [0, 3, 1, 2], ("sigmoid", "tanh", "tanh")
        case Rnn():
            gates, activations = [0], (layer.activation,)
        case _:
            return None
    if any(name_of(activation) not in _IN_CELLS for activation in activations):
        return None
    directions, units = len(recurrence.parameters), layer.units
    order = np.arange(len(gates) * units).reshape(-1, units)[gates].ravel()

    def stacked(name: str) -> Array:
        """[directions, gates x units, ...], with the gates in ONNX's order."""
        given = (
            graph.known(weights[name]) if name in weights else None
            for weights in recurrence.parameters
        )
        return np.stack(
            [np.zeros(len(order)) if array is None else array.T[order] for array in given]
        )

    biases = np.concatenate([stacked("bias"), stacked("recurrent_bias")], axis=1)
    inputs = [
        nodes.transpose(graph.tensor(x), (1, 0, 2)),
        *(
            nodes.constant(array, FLOAT)
            for array in (stacked("weight"), stacked("recurrent_weight"), biases)
        ),
        graph.tensor(lengths[x], INT32) if x in lengths else ABSENT,
    ]
    for initial in recurrence.initial:
        states = graph.reshaped(graph.tensor(initial), initial.shape, (ROWS, directions, units))
        inputs.append(nodes.transpose(states, (1, 0, 2)))
    attributes |= {
        "hidden_size": units,
        "direction": _DIRECTIONS[layer.direction],
        "activations": [_ACTIVATIONS[name_of(activation)] for activation in activations]
        * directions,
    }
    every, last = nodes.add_several(layer.type.upper(), inputs, 2, attributes)
    if layer.return_sequence:  # [steps, directions, rows, units]
        return nodes.reshape(
            nodes.transpose(OnnxValue(every, FLOAT), (2, 0, 1, 3)), [0, 0, directions * units]
        )
    return nodes.reshape(
        nodes.transpose(OnnxValue(last, FLOAT), (1, 0, 2)), [0, directions * units]
    )
