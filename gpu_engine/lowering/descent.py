"""One step downhill: gradients, penalties, clipping and the optimizer's rule, as a graph."""

from collections.abc import Iterable
from functools import cache

from gpu_engine.definition.optimizers import AdamW, BaseOptimizer, Rule
from gpu_engine.definition.schedules import Clock
from gpu_engine.definition.scope import Parameter
from gpu_engine.definition.training import Training
from gpu_engine.graph import functions as fn
from gpu_engine.graph.gradients import gradients
from gpu_engine.graph.values import Counter, Operand, State, Value

# These differ from run to run. As state rather than constants, they cost no new compile.
LEARNING_RATE, FIRST_STEP, RUN_STEPS = "run:learning_rate", "run:first_step", "run:steps"


def optimizer_state_name(parameter: str, state: str) -> str:
    return f"{parameter}..{state}"  # no parameter's name has two dots in a row


def descend(
    row_loss: Value, parameters: Iterable[Parameter], training: Training
) -> dict[State, Value]:
    """The next value of each parameter that has a gradient, and of its optimizer state."""
    trained = {parameter.state: parameter for parameter in parameters if parameter.is_trained}
    found = gradients(row_loss, 1 / fn.live_rows(), trained)
    slopes = {
        state: _penalized(found[state], parameter, training)
        for state, parameter in trained.items()
        if state in found
    }
    if training.clip_norm and slopes:
        slopes = _clipped(slopes, training.clip_norm)

    step = Counter((), (), "step")
    progress = (step - State((), (), FIRST_STEP)) / State((), (), RUN_STEPS)
    rate = _scaled(State((), (), LEARNING_RATE), training.schedule.factor(Clock(step, progress)))

    @cache
    def rule_of(optimizer: BaseOptimizer) -> Rule:
        return optimizer.rule(rate, step + 1)

    updates: dict[State, Value] = {}
    for weight, slope in slopes.items():
        parameter, optimizer = trained[weight], training.optimizer
        if parameter.role == "bias":
            optimizer = optimizer.for_biases()
        decay = _weight_decay(training) * parameter.decay_mult
        decoupled = isinstance(optimizer, AdamW)
        if decay and not decoupled:
            slope += decay * weight
        kept = [
            State(weight.shape, (), optimizer_state_name(weight.name, name))
            for name in optimizer.state_names
        ]
        descent, *next_kept = rule_of(optimizer)(slope, *kept)
        if decay and decoupled:
            descent += rate * decay * weight
        updates[weight] = weight - _scaled(descent, parameter.lr_mult)
        updates.update(zip(kept, next_kept, strict=True))
    return updates


def _penalized(slope: Value, parameter: Parameter, training: Training) -> Value:
    if parameter.role == "weight":
        if training.l1:
            slope += training.l1 * parameter.decay_mult * fn.sign(parameter.state)
        if training.l2:
            slope += training.l2 * parameter.decay_mult * parameter.state
    return slope


def _clipped(slopes: dict[State, Value], limit: float) -> dict[State, Value]:
    first, *rest = (fn.sum_to(slope * slope, ()) for slope in slopes.values())
    shrink = limit / fn.maximum(fn.sqrt(sum(rest, start=first)), limit)
    return {state: slope * shrink for state, slope in slopes.items()}


def _weight_decay(training: Training) -> float:
    if training.weight_decay is not None:
        return training.weight_decay
    return training.optimizer.weight_decay if isinstance(training.optimizer, AdamW) else 0


def _scaled(value: Value, factor: Operand) -> Value:
    return value if factor == 1 else value * factor
