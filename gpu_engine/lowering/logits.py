"""Finds the logits in a network that already applies its loss's sigmoid or softmax.

The cross-entropies work on logits, which keeps them exact for probabilities near 0 and 1. So the
network's own activation must be taken out of the graph, or it would be applied twice.
"""

from dataclasses import replace

from gpu_engine.definition.activations import name_of
from gpu_engine.definition.layers.recurrent import Gru, Rnn
from gpu_engine.definition.losses import Link
from gpu_engine.definition.scope import LoweringContext
from gpu_engine.graph.order import needed_for
from gpu_engine.graph.values import (
    Assemble,
    CustomGradient,
    Input,
    Reduce,
    Reshape,
    State,
    Value,
    Window,
)


def find_logits(context: LoweringContext, output: Value, link: Link) -> Value | None:
    """The value whose `link` equals `output`, if the activation can be moved to the very end."""
    classes = output.shape[-1]
    logits: dict[Value, Value] = {}
    for value in needed_for([output]):
        if value in context.activated and activation_of(context, value) == link:
            if link == "sigmoid" or value.shape[-1] == classes:
                logits[value] = context.activated[value].before
        elif _commutes(value, link, classes) and all(x in logits for x in value.operands):
            logits[value] = replace(value, operands=tuple(logits[x] for x in value.operands))
    return logits.get(output)


def comes_from(context: LoweringContext, output: Value, link: Link) -> bool:
    """Whether some of `output` is computed from the results of `link` and constants alone.

    Once weights or other data are mixed in, the activation is an ordinary hidden one, and what
    follows it can serve as logits.
    """
    lengths = set(context.lengths.values())
    squashed: set[Value] = set()
    free: set[Value] = set()
    for value in needed_for([output]):
        reads_squashed = not squashed.isdisjoint(value.operands)
        is_data = isinstance(value, State | Input) and value not in lengths
        # Concatenation mixes nothing: a squashed part stays so, whatever lies beside it.
        has_squashed_part = isinstance(value, Assemble) and reads_squashed
        if has_squashed_part or activation_of(context, value) == link:
            squashed.add(value)
        elif is_data or not free.isdisjoint(value.operands):
            free.add(value)
        elif reads_squashed:
            squashed.add(value)
    return output in squashed


def activation_of(context: LoweringContext, value: Value) -> str | None:
    """The name of the activation that gave this value. log_softmax counts as softmax."""
    if value in context.activated:
        return name_of(context.activated[value].activation).removeprefix("log_")
    if value in context.recurrences:
        match context.recurrences[value].layer:
            case Rnn(activation=activation) | Gru(activations=(_, activation)):
                return name_of(activation)
    return None


def _commutes(value: Value, link: Link, classes: int) -> bool:
    """Whether this primitive gives the same result before the activation as after it."""
    match value:
        case Reshape() | CustomGradient(source=None):
            return True
        case Assemble():  # each softmax must still cover the same `classes` neighbours
            return link == "sigmoid" or all(x.shape[-1] % classes == 0 for x in value.operands)
        case Window() | Reduce(operation="maximum"):  # max pooling, as the sigmoid is increasing
            return link == "sigmoid"
    return False
