"""A network with its weights: made fresh, stored as a document, and asked for predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from gpu_engine.backends.array import ArrayBackend
from gpu_engine.backends.interface import Backend, Machine
from gpu_engine.definition.base import Count, Definition, DefinitionError, Shape, describe_shape
from gpu_engine.definition.losses import Loss
from gpu_engine.definition.network import Network
from gpu_engine.examples import Examples
from gpu_engine.graph.order import leaves, needed_for
from gpu_engine.graph.values import ROWS, Array, Input, Program, element_count
from gpu_engine.lowering.forward import Forward, steps_in
from gpu_engine.tensors import TensorDocument

_LARGEST_TENSOR_IN_PREDICTION = 2**19  # values; beyond it, batches fall out of the cache
PREDICT = "predict"


@dataclass(frozen=True)
class OptimizerState:
    type: str
    steps: int
    tensors: Mapping[str, Mapping[str, Array]]
    """By parameter, then by the optimizer's name for each."""


class OptimizerDocument(Definition):
    type: str
    steps: int = Field(ge=0, lt=2**62)
    tensors: dict[str, dict[str, TensorDocument]]


class ModelDocument(Definition):
    network: Network
    inputs: dict[str, tuple[Count | None, ...]]
    loss: Loss
    parameters: dict[str, TensorDocument]
    epochs: int = Field(ge=0, lt=2**62)
    optimizer: OptimizerDocument | None


class _Walker(NamedTuple):
    forward: Forward
    inputs: list[Input]
    machine: Machine

    def run(self, examples: Examples) -> Array:
        runner = self.machine.bind(PREDICT, self.forward.feed(examples, self.inputs))
        if rows := len(examples):
            runner.run(np.arange(rows), 0, rows, 0)
        return runner.outputs[PREDICT]


@dataclass(frozen=True, eq=False)
class Model:
    network: Network
    inputs: Mapping[str, Shape]
    loss: Loss
    parameters: Mapping[str, Array] = field(repr=False)
    epochs: int = 0
    """How many epochs made it. Further training goes on with the shuffles that come next."""

    optimizer: OptimizerState | None = field(default=None, repr=False)

    @classmethod
    def create(cls, network: Network, inputs: Mapping[str, Shape], loss: Loss, seed: int) -> Self:
        # Lowered for training, so that a network that cannot be trained is refused here.
        declared = Forward(network, inputs, loss, training=True).context.parameters
        generator = np.random.default_rng(seed)
        parameters = {
            name: parameter.initializer.draw(parameter.state.shape, generator).astype(np.float32)
            for name, parameter in declared.items()
        }
        return cls(network, inputs, loss, parameters)

    def lower(self, *, training: bool, steps: Mapping[str, int] | None = None) -> Forward:
        return Forward(self.network, self.inputs, self.loss, training=training, steps=steps)

    def predict(self, examples: Examples, backend: Backend | None = None) -> Array:
        """The outputs; probabilities for a cross-entropy. By default with NumPy, and no compile."""
        steps = tuple(steps_in(examples, self.inputs).items())
        walker = self._prepare(steps, backend) if backend else self._numpy_walker(steps)
        return walker.run(examples)

    @cached_property
    def layer_shapes(self) -> dict[str, Shape]:
        """The shape of each layer's output for one row, by the layer's path."""
        context = self.lower(training=False).context
        return {path: context.row_shape(value) for path, value in context.layer_outputs.items()}

    def layer_output(self, examples: Examples, layer: str) -> Array:
        """What one of `layer_shapes` gives for these rows, with NumPy."""
        steps = tuple(steps_in(examples, self.inputs).items())
        return self._prepare(steps, ArrayBackend(), layer).run(examples)

    def to_document(self) -> ModelDocument:
        saved = self.optimizer
        return ModelDocument(
            network=self.network,
            inputs=dict(self.inputs),
            loss=self.loss,
            parameters=_stored(self.parameters),
            epochs=self.epochs,
            optimizer=None
            if saved is None
            else OptimizerDocument(
                type=saved.type,
                steps=saved.steps,
                tensors={name: _stored(kept) for name, kept in saved.tensors.items()},
            ),
        )

    @classmethod
    def from_document(cls, document: ModelDocument) -> Self:
        context = Forward(document.network, document.inputs, document.loss, training=False).context

        def load(where: str, parameter: str, tensor: TensorDocument) -> Array:
            if parameter not in context.parameters:
                raise DefinitionError(where, f"The network has no parameter {parameter!r}.")
            got, needed = tuple(tensor.shape), context.parameters[parameter].state.shape
            if got != needed:
                raise DefinitionError(
                    where,
                    f"{where} has shape {describe_shape(got)} but needs {describe_shape(needed)}.",
                )
            return tensor.array(where)

        if missing := sorted(context.parameters.keys() - document.parameters.keys()):
            raise DefinitionError("parameters", f"The parameter {missing[0]!r} is missing.")
        parameters = {
            name: load(f"parameters.{name}", name, tensor)
            for name, tensor in document.parameters.items()
        }
        optimizer = None
        if saved := document.optimizer:
            tensors = {
                name: {
                    key: load(f"optimizer.tensors.{name}.{key}", name, kept[key]) for key in kept
                }
                for name, kept in saved.tensors.items()
            }
            optimizer = OptimizerState(saved.type, saved.steps, tensors)
        return cls(
            document.network, document.inputs, document.loss, parameters, document.epochs, optimizer
        )

    @cached_property
    def _numpy_walker(self) -> Callable[[tuple[tuple[str, int], ...]], _Walker]:
        return lru_cache(maxsize=64)(lambda steps: self._prepare(steps, ArrayBackend()))

    def _prepare(
        self, steps: tuple[tuple[str, int], ...], backend: Backend, layer: str | None = None
    ) -> _Walker:
        forward = self.lower(training=False, steps=dict(steps))
        program = prediction_program(forward, layer=layer)
        machine = backend.load({PREDICT: program}, self.parameters, seed=0)
        return _Walker(forward, leaves(program.results, Input), machine)


def prediction_program(
    forward: Forward, most_rows: int = _LARGEST_TENSOR_IN_PREDICTION, layer: str | None = None
) -> Program:
    prediction = forward.prediction() if layer is None else forward.context.layer_outputs[layer]
    widest = max(element_count(v.shape) for v in needed_for([prediction]) if ROWS in v.shape)
    rows = min(most_rows, _LARGEST_TENSOR_IN_PREDICTION // widest)
    return Program(max(1, rows), {PREDICT: prediction})


def _stored(tensors: Mapping[str, Array]) -> dict[str, TensorDocument]:
    return {name: TensorDocument.of(array) for name, array in tensors.items()}
