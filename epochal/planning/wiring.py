"""Joining a network to the data: what feeds each input, and whether its outputs fit the target."""

import math
from collections.abc import Container, Iterator
from itertools import combinations, islice, product

import numpy as np

from epochal.features.bins import Binning
from epochal.features.preprocessing import Input, Preprocessing
from epochal.features.schema import ColumnSchema
from epochal.features.targets import Classes
from epochal.planning.objective import Objective, from_the_end, last_activation
from epochal.planning.selection import Selection
from epochal.problems import Problem
from epochal.tables.columns import Array, Arrays, Column, Shape
from epochal.tables.matching import find_name
from epochal.tables.spelling import quote
from gpu_engine import Conv2d, DefinitionError, Embedding, Network, Summary, summarize

OTHER_COLUMNS = "*"  # the input that takes whatever no other input does
_MOST_ARRANGEMENTS = 32


def fit_preprocessing(
    network: Network,
    objective: Objective,
    selection: Selection,
    rows: Array,
    scale: bool,
    bins: Binning,
) -> Preprocessing:
    """Fit the encoders. A lone array keeps its shape if the network can take that."""
    feeds = _feeds(network, [selection.columns[name] for name in selection.features])
    schema = [ColumnSchema.of(column) for columns in feeds.values() for column in columns]

    def arrange(inputs: list[Input]) -> Preprocessing:
        forms = [{form.shape: form for form in (each.in_shape(), each)} for each in inputs]
        mixed = islice(product(*(by_shape.values() for by_shape in forms)), _MOST_ARRANGEMENTS)
        refusals: list[Problem] = []
        for chosen in [*mixed, inputs]:
            candidate = Preprocessing(columns=schema, inputs=list(chosen))
            try:
                check_network(network, candidate, objective)
            except Problem as refusal:
                refusals.append(refusal)
            else:
                return candidate
        # A network that gets as far as its outputs was meant for that form of input.
        raise max(refusals, key=lambda refusal: isinstance(refusal, _WrongOutputs))

    has_images = any(isinstance(layer, Conv2d) for layer in from_the_end(network.layers))
    inputs = {
        name: Input.fit(name, columns, rows, scale, has_images and _is_grid(columns), bins)
        for name, columns in feeds.items()
    }

    def vocabularies() -> dict[str, int]:
        """Which inputs an embedding reads shows only once the whole network has been lowered."""
        refusals = []
        for numbered in islice(_index_candidates(network, feeds), _MOST_ARRANGEMENTS):
            probe = [
                each.as_indices() if name in numbered else each for name, each in inputs.items()
            ]
            try:
                return check_network(network, arrange(probe), objective).vocabularies
            except (
                _WrongOutputs
            ) as refusal:  # as indices, a sequence has another shape, which may fit
                return refusal.summary.vocabularies
            except Problem as refusal:
                refusals.append(refusal)
        raise refusals[0]

    inputs |= {
        name: Input.of_indices(name, feeds[name], rows, size)
        for name, size in vocabularies().items()
    }
    return arrange(list(inputs.values()))


def _index_candidates(network: Network, feeds: dict[str, list[Column]]) -> Iterator[Container[str]]:
    """The sets of inputs whose categories may be indices rather than one-hot, largest first."""
    names = []
    if any(isinstance(layer, Embedding) for layer in from_the_end(network.layers)):
        names = [name for name in feeds if any(each.type == "category" for each in feeds[name])]
    for count in range(len(names), 0, -1):
        yield from combinations(names, count)
    yield ()


def _is_grid(columns: list[Column]) -> bool:
    first, *others = columns
    return not others and isinstance(first, Arrays) and len(first.shape) > 1 and all(first.shape)


def _feeds(network: Network, features: list[Column]) -> dict[str, list[Column]]:
    """A single input takes all the features. Each of several takes the column of its name."""
    names = network.input_names
    if len(names) == 1:
        return {names[0]: features}
    by_name = {column.name: column for column in features}
    feeds = {}
    for at, name in sorted(enumerate(names), key=lambda each: each[1] == OTHER_COLUMNS):
        if name == OTHER_COLUMNS and by_name:
            feeds[name], by_name = list(by_name.values()), {}
            continue
        if (found := find_name(name, by_name)) is None:
            detail = f"The network's input {quote(name)} needs a feature column of that name."
            raise Problem("unfit_network", detail, field=f"network.inputs.{at}", column=name)
        feeds[name] = [by_name.pop(found)]
    for name in by_name:
        detail = f"No input of the network is named {quote(name)}. Add one, or `ignore` the column."
        raise Problem("unfit_network", detail, field="network.inputs", column=name)
    return {name: feeds[name] for name in names}


def check_indices(
    summary: Summary, preprocessing: Preprocessing, columns: dict[str, Column]
) -> None:
    for each in (each for each in preprocessing.inputs if each.indices and not each.text):
        indices = each.encode(columns)[0]
        size = summary.vocabularies.get(each.name, math.inf)
        wrong = (indices < 0) | (indices >= size) | (indices % 1 > 0)
        if wrong.any():
            place = np.argwhere(wrong)[0]
            raise Problem(
                "unfit_network",
                f"An embedding of vocabulary {size} takes whole numbers from 0 to {size - 1}. "
                f"Row {place[0] + 1} gives it {indices[tuple(place)]:g}, and the largest is "
                f"{indices.max():g}.",
                field="network",
                row=int(place[0]) + 1,
            )


class _WrongOutputs(Problem):
    def __init__(self, detail: str, field: str, summary: Summary) -> None:
        super().__init__("unfit_network", detail, field=field)
        self.summary = summary


def check_network(network: Network, preprocessing: Preprocessing, objective: Objective) -> Summary:
    try:
        summary = summarize(network, preprocessing.shapes, objective.loss)
    except DefinitionError as error:
        raise Problem("unfit_network", str(error), field=error.field) from error
    fitting = _fitting_shapes(preprocessing, objective)
    if summary.output_shape not in fitting:
        last = summary.layers[-1]
        detail = f"Layer {last.name} ({last.type}) {_mismatch(last.shape, fitting[0], objective)}"
        field = f"network.layers.{len(network.layers) - 1}"
        raise _WrongOutputs(detail, field, summary)
    if summary.output_shape[-1] == 1 and last_activation(network).endswith("softmax"):
        detail = "The softmax of a single output is always 1. End with sigmoid instead."
        raise Problem("unfit_network", detail, field=f"network.layers.{len(network.layers) - 1}")
    return summary


def _fitting_shapes(preprocessing: Preprocessing, objective: Objective) -> list[Shape]:
    if objective.per_step:
        sequence = preprocessing.input_of(objective.per_step)
        if sequence is None or sequence.tensor is None:
            detail = (
                f"There is a target for each step of {quote(objective.per_step)}, so that column "
                "needs an input of its own. Name the network's `inputs`, or `ignore` the others."
            )
            raise Problem("unfit_network", detail, field="network.inputs")
        return [(sequence.tensor.shape[0], objective.outputs)]
    first, *others = objective.targets
    target_shape = None if others else first.column.shape
    if target_shape and len(target_shape) > 1:  # an image may come with its one channel
        return [(objective.outputs,), target_shape, (*target_shape, 1)]
    return [(objective.outputs,)]


def _mismatch(shape: Shape, needed: Shape, objective: Objective) -> str:
    unit = "step" if objective.per_step else "row"
    reasons = ", ".join(
        f"{quote(target.column.name)} has {len(target.classes)} classes"
        if isinstance(target, Classes)
        else f"{quote(target.column.name)} has {target.outputs} in each {unit}"
        for target in objective.targets
    )
    got, wanted = (str(list(each)).replace("None", "varying") for each in (shape, needed))
    advice = "A last dense layer without `units` takes the right size."
    if len(shape) < len(needed):
        advice = "Give the recurrent layers `return_sequence`."
    elif len(shape) > len(needed):
        advice = "End with one vector a row, as flatten or global_avg_pool gives."
    return (
        f"gives {math.prod(filter(None, shape))} outputs (shape {got}), and {objective.task} with "
        f"{objective.loss} needs {objective.outputs} (shape {wanted}): {reasons}. {advice}"
    )
