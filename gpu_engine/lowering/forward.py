"""A network's forward pass and loss as a graph, and the arrays that feed it."""

from collections.abc import Mapping

import numpy as np

from gpu_engine.definition.base import DefinitionError, Shape, describe_shape
from gpu_engine.definition.losses import Link, Loss, rule_of
from gpu_engine.definition.network import Network
from gpu_engine.definition.scope import LoweringContext
from gpu_engine.examples import Examples
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import ROWS, Array, Input, Value, element_count
from gpu_engine.lowering.logits import activation_of, comes_from, find_logits

INPUT, LENGTHS = "input:", "lengths:"  # before an input's name
_TARGETS, _WEIGHTS = "targets", "weights"
_ANY_LENGTH = 2  # no parameter's shape depends on a varying length


class Forward:
    """The network, lowered for inputs of the given shapes.

    `steps` has the padded length of each input that varies; it is needed only to run the graph.
    """

    def __init__(
        self,
        network: Network,
        shapes: Mapping[str, Shape],
        loss: Loss,
        *,
        training: bool,
        steps: Mapping[str, int] | None = None,
    ) -> None:
        self.context = LoweringContext(training)
        self.rule = rule_of(loss)
        _check_input_names(network, shapes)
        self.inputs = {
            name: self._input(name, shapes[name], (steps or {}).get(name, _ANY_LENGTH))
            for name in network.input_names
        }
        self.output = network.lower(self.context, self._as_declared(network))
        link = self.rule.link
        self._measured = self.output if link in (None, "exp") else self._logits(loss, link)

    def prediction(self) -> Value:
        link = self.rule.link
        if link == "exp":
            return fn.exp(self.output)
        return self.context.activate(link, self._measured) if link else self.output

    def row_loss(self, *, labels: bool, weighted: bool) -> Value:
        """Each row's loss, of shape (rows, 1, ...)."""
        shape = self.output.shape
        as_labels = labels and self.rule.link == "softmax"
        target = Input((*shape[:-1], 1) if as_labels else shape, (), _TARGETS)
        per_row = (ROWS, *[1] * (len(shape) - 1))
        losses = self.rule.measure(self._measured, target)
        loss = self.context.mean_to(losses, per_row, like=self.output)
        return loss * Input(per_row, (), _WEIGHTS) if weighted else loss

    def feed(self, examples: Examples, needed: list[Input]) -> dict[str, Array]:
        """The array for each input of a program. Compiled code trusts it, so all is checked."""
        given: dict[str, Array | None] = {_TARGETS: examples.targets, _WEIGHTS: examples.weights}
        given |= {INPUT + name: array for name, array in examples.inputs.items()}
        given |= {LENGTHS + name: array for name, array in examples.lengths.items()}
        limits = dict(self.context.index_limits)
        if examples.has_labels and self.rule.link == "softmax":
            limits[_TARGETS] = self.output.shape[-1]
        data = {}
        for value in dict.fromkeys([*self.inputs.values(), *needed]):
            array, size = given.get(value.name), len(examples) * element_count(value.shape)
            if array is None or len(array) != len(examples) or array.size != size:
                got = "nothing" if array is None else describe_shape(array.shape)
                needs = describe_shape((len(examples), *value.shape[1:]))
                raise DefinitionError("network", f"Got {got} for {value.name} but need {needs}.")
            if value.name in limits:
                _check_indices(value.name, array, limits[value.name])
            data[value.name] = array.reshape(len(examples), *value.shape[1:])
        return data

    def _input(self, name: str, shape: Shape, steps: int) -> Input:
        if not shape or 0 in shape or None in shape[1:]:
            raise DefinitionError(
                "network.inputs", f"The input {name!r} cannot be {describe_shape(shape)}."
            )
        value = Input((ROWS, *[extent or steps for extent in shape]), (), INPUT + name)
        if shape[0] is None:
            self.context.lengths[value] = Input((ROWS,), (), LENGTHS + name)
        return value

    def _as_declared(self, network: Network) -> dict[str, Value]:
        """The inputs, reshaped where the network declares another shape of the same size."""
        values: dict[str, Value] = dict(self.inputs)
        for index, declared in enumerate(network.inputs or []):
            value = values[declared.name]
            got, needed = self.context.row_shape(value), tuple(declared.shape or ())
            if needed in ((), got, (None, *got[1:])):
                continue
            shape = (ROWS, *[extent or 0 for extent in needed])
            if None in got or element_count(shape) != element_count(value.shape):
                raise DefinitionError(
                    f"network.inputs.{index}",
                    f"The input {declared.name!r} got rows of shape {describe_shape(got)} "
                    f"but needs {describe_shape(needed)}.",
                )
            values[declared.name] = fn.reshape(value, shape)
        return values

    def _logits(self, loss: Loss, link: Link) -> Value:
        """What the loss's activation is applied to, so that each output goes through it once."""
        context, output = self.context, self.output
        if link == "softmax" and output.shape[-1] < 2:
            raise DefinitionError(
                "training.loss", f"{loss} needs an output for each class, but the network gives 1."
            )
        if (logits := find_logits(context, output, link)) is not None:
            return logits
        # Only training is refused. A stored model must still open, and its weights were fitted to
        # the activation being applied once more.
        if context.training and comes_from(context, output, link):
            raise DefinitionError(
                "network",
                f"{loss} would apply {link} a second time, because the network's output is not "
                f"just the result of its own {link}. Leave that {link} out, or make it a layer of "
                "its own at the very end.",
            )
        follows_softmax = activation_of(context, output) == "softmax" or (
            context.training and comes_from(context, output, "softmax")
        )
        if link == "sigmoid" and follows_softmax:
            raise DefinitionError(
                "training.loss", f"{loss} cannot follow softmax. Use cross_entropy, or sigmoid."
            )
        return output


def steps_in(examples: Examples, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """The padded length of each input that varies."""
    return {name: examples.inputs[name].shape[1] for name in shapes if shapes[name][0] is None}


def _check_input_names(network: Network, shapes: Mapping[str, Shape]) -> None:
    if sorted(network.input_names) != sorted(shapes):
        raise DefinitionError(
            "network.inputs",
            f"The network's inputs are {network.input_names}, but the data has {list(shapes)}.",
        )


def _check_indices(name: str, indices: Array, limit: int) -> None:
    valid = (indices >= 0) & (indices < limit) & (indices == np.floor(indices))
    if not valid.all():
        raise DefinitionError(
            "network",
            f"{name.removeprefix(INPUT)!r} must hold whole numbers from 0 to {limit - 1}, "
            f"but has {indices[~valid].flat[0]:g}.",
        )
