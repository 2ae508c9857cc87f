"""WebNN's `gru` and `gruCell` as functions of arrays, run as a network of one `gru` layer."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic.alias_generators import to_snake

from gpu_engine.backends.interface import Backend
from gpu_engine.definition.base import DefinitionError, Shape
from gpu_engine.definition.network import Network
from gpu_engine.examples import Examples
from gpu_engine.graph.values import Array
from gpu_engine.model import Model

WebnnActivation = str | Mapping[str, Any]
"""A name such as "hardSigmoid", or the same with settings: {"type": "elu", "alpha": 2}."""


def gru(
    input: ArrayLike,
    weight: ArrayLike,
    recurrent_weight: ArrayLike,
    steps: int,
    hidden_size: int,
    *,
    bias: ArrayLike | None = None,
    recurrent_bias: ArrayLike | None = None,
    initial_hidden_state: ArrayLike | None = None,
    reset_after: bool = True,
    return_sequence: bool = False,
    direction: Literal["forward", "backward", "both"] = "forward",
    layout: Literal["zrn", "rzn"] = "zrn",
    activations: Sequence[WebnnActivation] = ("sigmoid", "tanh"),
    backend: Backend | None = None,
) -> tuple[Array, Array | None]:
    """Each direction's last state, [directions, batch, hidden], from input [steps, batch, width].

    With `return_sequence`, also the states by input time: [steps, directions, batch, hidden].
    """
    layer = {
        "type": "gru",
        "units": hidden_size,
        "direction": direction,
        "return_sequence": True,
        "reset_after": reset_after,
        "layout": layout,
        "activations": [_in_snake_case(activation) for activation in activations],
    }
    network = Network.model_validate({"inputs": ["input", "state"], "layers": [layer]})
    sequence = _operand("input", input, (steps, None, None))
    _, batch, width = sequence.shape
    directions, gates = 2 if direction == "both" else 1, 3 * hidden_size
    operands = {
        "weight": _operand("weight", weight, (directions, gates, width)),
        "recurrent_weight": _operand(
            "recurrent_weight", recurrent_weight, (directions, gates, hidden_size)
        ),
        "bias": _operand_or_zeros("bias", bias, (directions, gates)),
        "recurrent_bias": _operand_or_zeros("recurrent_bias", recurrent_bias, (directions, gates)),
    }
    state = _operand_or_zeros(
        "initial_hidden_state", initial_hidden_state, (directions, batch, hidden_size)
    )
    parameters = {
        f"0.{name}{suffix}": tensor.T
        for name, operand in operands.items()
        for tensor, suffix in zip(operand, ("", "_backward"), strict=False)
    }
    inputs = {"input": sequence.swapaxes(0, 1), "state": np.concatenate(state, axis=-1)}
    model = Model(network, {name: x.shape[1:] for name, x in inputs.items()}, "mse", parameters)
    states = model.predict(Examples(inputs), backend)
    states = states.reshape(batch, steps, directions, hidden_size).transpose(1, 2, 0, 3).copy()
    ends = {"forward": [-1], "backward": [0], "both": [-1, 0]}[direction]
    return states[ends, range(directions)], states if return_sequence else None


def gru_cell(
    input: ArrayLike,
    weight: ArrayLike,
    recurrent_weight: ArrayLike,
    hidden_state: ArrayLike,
    hidden_size: int,
    *,
    bias: ArrayLike | None = None,
    recurrent_bias: ArrayLike | None = None,
    reset_after: bool = True,
    layout: Literal["zrn", "rzn"] = "zrn",
    activations: Sequence[WebnnActivation] = ("sigmoid", "tanh"),
    backend: Backend | None = None,
) -> Array:
    """The next state, [batch, hidden], from one step's input, [batch, width]."""
    step = _operand("input", input, (None, None))
    (batch, width), gates = step.shape, 3 * hidden_size
    output, _ = gru(
        step[None],
        _operand("weight", weight, (gates, width))[None],
        _operand("recurrent_weight", recurrent_weight, (gates, hidden_size))[None],
        1,
        hidden_size,
        bias=_operand_or_zeros("bias", bias, (gates,))[None],
        recurrent_bias=_operand_or_zeros("recurrent_bias", recurrent_bias, (gates,))[None],
        initial_hidden_state=_operand("hidden_state", hidden_state, (batch, hidden_size))[None],
        reset_after=reset_after,
        layout=layout,
        activations=activations,
        backend=backend,
    )
    return output.squeeze(0)


def _operand(name: str, given: ArrayLike, shape: Shape) -> Array:
    """`None` in the shape stands for any extent."""
    array = np.asarray(given, np.float32)
    fits = all(needed in (None, got) for needed, got in zip(shape, array.shape, strict=False))
    if array.ndim != len(shape) or not fits:
        needs = ", ".join("any" if extent is None else str(extent) for extent in shape)
        raise DefinitionError(name, f"{name} has shape {list(array.shape)} but needs [{needs}].")
    return array


def _operand_or_zeros(name: str, given: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    return _operand(name, np.zeros(shape) if given is None else given, shape)


def _in_snake_case(activation: WebnnActivation) -> WebnnActivation:
    if isinstance(activation, str):
        return to_snake(activation)
    return {to_snake(key): to_snake(v) if key == "type" else v for key, v in activation.items()}
