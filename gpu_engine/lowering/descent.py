"""One optimizer step: gradients, penalties, clipping and the optimizer's rule, as a graph."""

from collections.abc import Iterable
from functools import cache

from gpu_engine.definition.optimizers import AdamW, BaseOptimizer, Rule
from gpu_engine.definition.schedules import Clock
from gpu_engine.definition.scope import Parameter
from gpu_engine.definition.training import Training
from gpu_engine.graph import functions as fn
from gpu_engine.graph.gradients import gradients
from gpu_engine.graph.values import Counter, Operand, State, Value

# These differ from run to run. They are state, not constants, so a change needs no new compile.
LEARNING_RATE, FIRST_STEP, RUN_STEPS = "run:learning_rate", "run:first_step", "run:steps"


def optimizer_state_name(parameter: str, state: str) -> str:
    return f"{parameter}..{state}"  # no parameter's name has two dots in a row


def descend(
    row_loss: Value, parameters: Iterable[Parameter], training: Training
) -> dict[State, Value]:
    """The next value of each parameter that has a gradient, and of its optimizer state."""
    trained = {parameter.state: parameter for parameter in parameters if parameter.is_trained}
    loss_gradients = gradients(row_loss, 1 / fn.live_rows(), trained)
    weight_gradients = {
        state: _penalized(loss_gradients[state], parameter, training)
        for state, parameter in trained.items()
        if state in loss_gradients
    }
    if training.clip_norm and weight_gradients:
        weight_gradients = _clipped(weight_gradients, training.clip_norm)

    step = Counter((), (), "step")
    progress = (step - State((), (), FIRST_STEP)) / State((), (), RUN_STEPS)
    rate = _scaled(State((), (), LEARNING_RATE), training.schedule.factor(Clock(step, progress)))

    @cache
    def rule_of(optimizer: BaseOptimizer) -> Rule:
        return optimizer.rule(rate, step + 1)

    updates: dict[State, Value] = {}
    for weight, gradient in weight_gradients.items():
        parameter, optimizer = trained[weight], training.optimizer
        if parameter.role == "bias":
            optimizer = optimizer.for_biases()
        decay = _weight_decay(training) * parameter.decay_mult
        decoupled = isinstance(optimizer, AdamW)
        if decay and not decoupled:
            gradient += decay * weight
        optimizer_state = [
            State(weight.shape, (), optimizer_state_name(weight.name, name))
            for name in optimizer.state_names
        ]
        descent, *next_state = rule_of(optimizer)(gradient, *optimizer_state)
        if decay and decoupled:
            descent += rate * decay * weight
        updates[weight] = weight - _scaled(descent, parameter.lr_mult)
        updates.update(zip(optimizer_state, next_state, strict=True))
    return updates


def _penalized(gradient: Value, parameter: Parameter, training: Training) -> Value:
    if parameter.role == "weight":
        if training.l1:
            gradient += training.l1 * parameter.decay_mult * fn.sign(parameter.state)
        if training.l2:
            gradient += training.l2 * parameter.decay_mult * parameter.state
    return gradient


def _clipped(weight_gradients: dict[State, Value], limit: float) -> dict[State, Value]:
    first, *rest = (fn.sum_to(gradient * gradient, ()) for gradient in weight_gradients.values())
    shrink = limit / fn.maximum(fn.sqrt(sum(rest, start=first)), limit)
    return {state: gradient * shrink for state, gradient in weight_gradients.items()}


def _weight_decay(training: Training) -> float:
    if training.weight_decay is not None:
        return training.weight_decay
    return training.optimizer.weight_decay if isinstance(training.optimizer, AdamW) else 0


def _scaled(value: Value, factor: Operand) -> Value:
    return value if factor == 1 else value * factor
