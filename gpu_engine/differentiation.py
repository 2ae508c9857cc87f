"""A model's gradients on one batch, for inspection and tests."""

from typing import NamedTuple

import numpy as np

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.interface import Backend
from gpu_engine.examples import Examples
from gpu_engine.graph import functions as fn
from gpu_engine.graph.gradients import gradients
from gpu_engine.graph.order import leaves
from gpu_engine.graph.values import Array, Input, Program, State
from gpu_engine.lowering.forward import steps_in
from gpu_engine.model import Model

_PROGRAM, _LOSS, _GRADIENT = "differentiate", "loss", "gradient:"


class Gradients(NamedTuple):
    loss: float
    parameters: dict[str, Array]
    """Gradients of the trained parameters or, with `force_backward`, of frozen ones too."""

    inputs: dict[str, Array]
    """Gradients of the inputs. Empty without `force_backward`."""


def differentiate(model: Model, examples: Examples, backend: Backend | None = None) -> Gradients:
    """The mean loss of the examples as one training batch, and its gradients."""
    forward = model.lower(training=True, steps=steps_in(examples, model.inputs))
    row_loss = forward.row_loss(labels=examples.has_labels, weighted=examples.weights is not None)
    forced = model.network.force_backward
    states = [p.state for p in forward.context.parameters.values() if p.is_trained or forced]
    inputs = forward.inputs if forced else {}
    found = gradients(row_loss, 1 / fn.live_rows(), [*states, *inputs.values()])

    # A program gives values without rows as state, and those with rows as outputs.
    updates = {State(s.shape, (), _GRADIENT + s.name): found[s] for s in states if s in found}
    outputs = {_GRADIENT + name: found[value] for name, value in inputs.items() if value in found}
    program = Program(len(examples), outputs | {_LOSS: row_loss}, updates)
    state = {holder.name: np.zeros(holder.shape) for holder in updates} | dict(model.parameters)
    machine = (backend or ArrayBackend()).load({_PROGRAM: program}, state, seed=0)
    runner = machine.bind(_PROGRAM, forward.feed(examples, leaves(program.results, Input)))
    runner.run(np.arange(len(examples)), 0, len(examples), 0)
    results = machine.read_state()
    return Gradients(
        float(runner.outputs[_LOSS].mean(dtype=np.float64)),
        {s.name.removeprefix(_GRADIENT): results[s.name] for s in updates},
        {name.removeprefix(_GRADIENT): runner.outputs[name] for name in outputs},
    )
