"""A model, its data and its training options, loaded on a back end and ready to step."""

import math
from dataclasses import replace

import numpy as np

from gpu_engine.backends.interface import Backend
from gpu_engine.definition.training import Training
from gpu_engine.examples import Examples
from gpu_engine.graph.order import leaves
from gpu_engine.graph.values import Array, Input, Program
from gpu_engine.lowering import descent
from gpu_engine.lowering.forward import Forward, steps_in
from gpu_engine.model import Model, OptimizerState

LOSS = "loss"
TRAIN, VALIDATE = "train", "validate"
_SMALLEST_VALIDATION_BATCH = 32


def loss_program(
    forward: Forward, training: Training, rows: int, *, labels: bool, weighted: bool
) -> Program:
    """Each row's loss and, if the forward pass is a training one, the optimizer's updates."""
    row_loss = forward.row_loss(labels=labels, weighted=weighted)
    context = forward.context
    if not context.training:
        batch_size = max(training.batch_size, _SMALLEST_VALIDATION_BATCH)
        return Program(min(batch_size, rows), {LOSS: row_loss})
    updates = descent.descend(row_loss, context.parameters.values(), training)
    return Program(min(training.batch_size, rows), {LOSS: row_loss}, updates | context.assignments)


class Session:
    def __init__(
        self,
        model: Model,
        training: Training,
        examples: Examples,
        validation: Examples | None,
        backend: Backend,
    ) -> None:
        self._model = model
        self._optimizer = training.optimizer
        sets = {TRAIN: examples} | ({VALIDATE: validation} if validation else {})
        programs, data = {}, {}
        for name, rows in sets.items():
            forward = model.lower(training=name == TRAIN, steps=steps_in(rows, model.inputs))
            programs[name] = loss_program(
                forward,
                training,
                len(rows),
                labels=rows.has_labels,
                weighted=rows.weights is not None,
            )
            data[name] = forward.feed(rows, leaves(programs[name].results, Input))

        self.batch_sizes = {name: program.batch_size for name, program in programs.items()}
        self.steps_per_epoch = math.ceil(len(examples) / self.batch_sizes[TRAIN])
        saved = model.optimizer
        if saved is None or saved.type != training.optimizer.type:
            saved = OptimizerState(training.optimizer.type, 0, {})
        self.first_step = saved.steps

        state: dict[str, Array] = {
            s.name: np.zeros(s.shape, np.float32) for s in programs[TRAIN].updates
        }
        state |= model.parameters
        for parameter, kept in saved.tensors.items():
            state |= {descent.optimizer_state_name(parameter, name): kept[name] for name in kept}
        state[descent.LEARNING_RATE] = np.array(training.optimizer.learning_rate)
        state[descent.FIRST_STEP] = np.array(self.first_step)
        state[descent.RUN_STEPS] = np.array(self.steps_per_epoch * training.epochs)
        self.machine = backend.load(programs, state, training.seed)
        self.runners = {name: self.machine.bind(name, data[name]) for name in programs}

    def model_from(self, state: dict[str, Array], epochs: int) -> Model:
        """The model with the weights in `state`, which was read after `epochs` more epochs."""
        tensors = {}
        for parameter in self._model.parameters:
            names = {
                name: descent.optimizer_state_name(parameter, name)
                for name in self._optimizer.state_names
            }
            if kept := {name: state[key] for name, key in names.items() if key in state}:
                tensors[parameter] = kept
        steps = self.first_step + epochs * self.steps_per_epoch
        return replace(
            self._model,
            parameters={name: state[name] for name in self._model.parameters},
            epochs=self._model.epochs + epochs,
            optimizer=OptimizerState(self._optimizer.type, steps, tensors),
        )
