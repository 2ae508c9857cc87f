"""Recurrent layers. Each cell gives one step's equations; the scan over time is shared."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from gpu_engine.definition.activations import Activation, activate, name_of, sigmoid
from gpu_engine.definition.base import OMIT_IF_NONE, Count
from gpu_engine.definition.initializers import ZEROS, Initializer, Uniform
from gpu_engine.definition.layers.base import Layer
from gpu_engine.definition.scope import Recurrence, Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import ROWS, TIME_AXIS, Delay, Value, as_value


class Feedback(NamedTuple):
    """The recurrent weight and bias."""

    weight: Value
    bias: Value | None

    def of(self, hidden: Value) -> Value:
        product = fn.matmul(hidden, self.weight)
        return product if self.bias is None else product + self.bias

    def columns(self, start: int, count: int) -> "Feedback":
        bias = None if self.bias is None else fn.narrow(self.bias, -1, start, count)
        return Feedback(fn.narrow(self.weight, -1, start, count), bias)


class _Recurrent(Layer):
    """[steps, features] -> [units], or [steps, units] with `return_sequence`.

    Direction `both` joins the two results. Further inputs are the initial states.
    """

    units: Count
    direction: Literal["forward", "backward", "both"] = "forward"
    return_sequence: bool = False
    bias: bool = True
    recurrent_bias: bool = True
    initializer: Annotated[Initializer | None, OMIT_IF_NONE] = Field(
        None, description="For both weights. Default: uniform within 1 / sqrt(units)"
    )

    gate_count: ClassVar[int]
    state_count: ClassVar[int] = 1

    def step(self, projected: Value, feedback: Feedback, states: Sequence[Value]) -> list[Value]:
        """The next states, the hidden one first, from the step's input times the weight."""
        raise NotImplementedError

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        if len(x.shape) != 3:
            needed = "[steps, features], as a recurrent layer gives only with return_sequence"
            is_stacked = any(layer.type in ("gru", "lstm", "rnn") for layer in scope.context.layers)
            raise scope.misfit(x, needed if is_stacked else "[steps, features]")
        reversals = {"forward": [False], "backward": [True], "both": [False, True]}[self.direction]
        width = len(reversals) * self.units
        for initial in others:
            if scope.context.row_shape(initial) != (width,):
                raise scope.misfit(initial, f"[{width}] for an initial state")
        starts = [
            fn.split_last(fn.reshape(initial, (ROWS, 1, width)), len(reversals))
            for initial in others
        ]
        parameters = [
            self._parameters(scope, x, suffix) for suffix in ("", "_backward")[: len(reversals)]
        ]
        results = []
        for slot, reverse in enumerate(reversals):
            initial_states = [parts[slot] for parts in starts]
            hidden = self._scan(scope, x, initial_states, reverse, parameters[slot])
            if not self.return_sequence:
                last = fn.narrow(hidden, TIME_AXIS, 0 if reverse else x.shape[TIME_AXIS] - 1, 1)
                hidden = fn.reshape(last, (ROWS, self.units))
            results.append(hidden)
        result = fn.concat_last(results)
        scope.context.recurrences[result] = Recurrence(self, x, others, parameters)
        return result

    def _parameters(self, scope: Scope, x: Value, suffix: str) -> dict[str, Value]:
        width, limit = self.gate_count * self.units, self.units**-0.5
        initializer = self.initializer or Uniform(low=-limit, high=limit)
        weights = {
            name: scope.parameter(name + suffix, (inputs, width), initializer, "weight")
            for name, inputs in (("weight", x.shape[-1]), ("recurrent_weight", self.units))
        }
        return weights | {
            name: scope.parameter(name + suffix, (width,), ZEROS, "bias")
            for name, is_used in (("bias", self.bias), ("recurrent_bias", self.recurrent_bias))
            if is_used
        }

    def _scan(
        self,
        scope: Scope,
        x: Value,
        initial: list[Value],
        reverse: bool,
        parameters: Mapping[str, Value],
    ) -> Value:
        """The hidden state after each input time."""
        projected = fn.matmul(x, parameters["weight"])
        if self.bias:
            projected += parameters["bias"]
        feedback = Feedback(parameters["recurrent_weight"], parameters.get("recurrent_bias"))

        initial += [as_value(0)] * (self.state_count - len(initial))
        previous = [Delay((*x.shape[:2], self.units), (start,), reverse) for start in initial]
        mask = scope.context.mask(x)
        for old, new in zip(previous, self.step(projected, feedback, previous), strict=True):
            old.source = new if mask is None else fn.where(mask, new, old)
        return previous[0].source


def _check_element_wise(*activations: Activation) -> None:
    if any(name_of(activation).endswith("softmax") for activation in activations):
        raise ValueError("a recurrent layer takes element-wise activations, not softmax")


class Gru(_Recurrent):
    """The gated recurrent unit (Cho et al., 2014), with the options of WebNN."""

    type: Literal["gru"] = "gru"
    reset_after: bool = True
    layout: Literal["zrn", "rzn"] = "zrn"
    activations: tuple[Activation, Activation] = Field(
        ("sigmoid", "tanh"), description="For the two gates, and for the candidate"
    )

    input_counts: ClassVar[range] = range(1, 3)
    gate_count: ClassVar[int] = 3

    @model_validator(mode="after")
    def _check_activations(self) -> Self:
        _check_element_wise(*self.activations)
        return self

    def step(self, projected: Value, feedback: Feedback, states: Sequence[Value]) -> list[Value]:
        (hidden,) = states
        for_gates, for_candidate = self.activations
        *gate_inputs, candidate = fn.split_last(projected, 3)
        if self.reset_after:
            *gate_feedback, recalled = fn.split_last(feedback.of(hidden), 3)
        else:
            gate_feedback = fn.split_last(feedback.columns(0, 2 * self.units).of(hidden), 2)
        gates = [
            activate(for_gates, a + b) for a, b in zip(gate_inputs, gate_feedback, strict=True)
        ]
        update, reset = gates if self.layout == "zrn" else gates[::-1]
        if self.reset_after:
            candidate += reset * recalled
        else:
            candidate += feedback.columns(2 * self.units, self.units).of(reset * hidden)
        candidate = activate(for_candidate, candidate)
        return [candidate + update * (hidden - candidate)]


class Lstm(_Recurrent):
    """Long short-term memory, with PyTorch's gate order: input, forget, cell, output."""

    type: Literal["lstm"] = "lstm"

    input_counts: ClassVar[range] = range(1, 4)
    gate_count: ClassVar[int] = 4
    state_count: ClassVar[int] = 2

    def step(self, projected: Value, feedback: Feedback, states: Sequence[Value]) -> list[Value]:
        hidden, cell = states
        gates = fn.split_last(projected + feedback.of(hidden), 4)
        input_gate, forget_gate, candidate, output_gate = gates
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * fn.tanh(candidate)
        return [sigmoid(output_gate) * fn.tanh(cell), cell]


class Rnn(_Recurrent):
    """The plain recurrent cell (Elman, 1990)."""

    type: Literal["rnn"] = "rnn"
    activation: Activation = "tanh"

    input_counts: ClassVar[range] = range(1, 3)
    gate_count: ClassVar[int] = 1

    @model_validator(mode="after")
    def _check_activation(self) -> Self:
        _check_element_wise(self.activation)
        return self

    def step(self, projected: Value, feedback: Feedback, states: Sequence[Value]) -> list[Value]:
        return [activate(self.activation, projected + feedback.of(states[0]))]
