"""Joining a network to the data: what feeds each input, and whether its outputs fit the target."""

import math

import numpy as np

from app.features.preprocessing import Input, Preprocessing
from app.features.schema import ColumnSchema, find_name
from app.features.targets import Classes
from app.jobs.objective import Objective
from app.jobs.selection import Selection
from app.problems import Problem
from app.tables.columns import Array, Column, Shape
from app.tables.spelling import quote
from gpu_engine import DefinitionError, Network, Summary, summarize


def fit_preprocessing(
    network: Network, objective: Objective, selection: Selection, rows: Array, scale: bool
) -> Preprocessing:
    """Fit the encoders. A lone array keeps its shape if the network can take that."""
    feeds = _feeds(network, [selection.columns[name] for name in selection.features])
    schema = [ColumnSchema.of(column) for columns in feeds.values() for column in columns]

    def arrange(inputs: list[Input]) -> Preprocessing:
        flat = Preprocessing(columns=schema, inputs=inputs)
        shaped = Preprocessing(columns=schema, inputs=[each.in_shape() for each in inputs])
        refusals: list[Problem] = []
        for candidate in [shaped, flat] if shaped.shapes != flat.shapes else [flat]:
            try:
                check_network(network, candidate, objective)
            except Problem as refusal:
                refusals.append(refusal)
            else:
                return candidate
        # A network that gets as far as its outputs was meant for that form of input.
        raise max(refusals, key=lambda refusal: isinstance(refusal, _WrongOutputs))

    inputs = {name: Input.fit(name, columns, rows, scale) for name, columns in feeds.items()}
    preprocessing = arrange(list(inputs.values()))
    if indexed := check_network(network, preprocessing, objective).vocabularies:
        inputs |= {name: Input.of_indices(name, feeds[name], rows) for name in indexed}
        preprocessing = arrange(list(inputs.values()))
    return preprocessing


def _feeds(network: Network, features: list[Column]) -> dict[str, list[Column]]:
    """A single input takes all the features. Each of several takes the column of its name."""
    names = network.input_names
    if len(names) == 1:
        return {names[0]: features}
    by_name = {column.name: column for column in features}
    feeds = {}
    for at, name in enumerate(names):
        if (found := find_name(name, by_name)) is None:
            detail = f"The network's input {quote(name)} needs a feature column of that name."
            raise Problem("unfit_network", detail, field=f"network.inputs.{at}", column=name)
        feeds[name] = [by_name.pop(found)]
    for name in by_name:
        detail = f"No input of the network is named {quote(name)}. Add one, or `ignore` the column."
        raise Problem("unfit_network", detail, field="network.inputs", column=name)
    return feeds


def check_indices(
    summary: Summary, preprocessing: Preprocessing, columns: dict[str, Column]
) -> None:
    for each in (each for each in preprocessing.inputs if each.indices):
        indices = each.encode(columns, [])[0]
        size = summary.vocabularies.get(each.name, math.inf)
        wrong = (indices < 0) | (indices >= size) | (indices % 1 > 0)
        for place in np.argwhere(wrong)[:1]:
            raise Problem(
                "unfit_network",
                f"An embedding of vocabulary {size} takes whole numbers from 0 to {size - 1}. "
                f"Row {place[0] + 1} gives it {indices[tuple(place)]:g}, and the largest is "
                f"{indices.max():g}.",
                field="network",
                row=int(place[0]) + 1,
            )


class _WrongOutputs(Problem):
    pass


def check_network(network: Network, preprocessing: Preprocessing, objective: Objective) -> Summary:
    try:
        summary = summarize(network, preprocessing.shapes, objective.loss)
    except DefinitionError as error:
        raise Problem("unfit_network", str(error), field=error.field) from error
    first, *others = objective.targets
    if summary.output_shape not in ((objective.outputs,), None if others else first.column.shape):
        field = f"network.layers.{len(network.layers) - 1}"
        raise _WrongOutputs(
            "unfit_network", _mismatch(summary.output_shape, objective), field=field
        )
    return summary


def _mismatch(shape: Shape, objective: Objective) -> str:
    reasons = ", ".join(
        f"{quote(target.column.name)} has {len(target.classes)} classes"
        if isinstance(target, Classes)
        else f"{quote(target.column.name)} has {target.outputs} in each row"
        for target in objective.targets
    )
    return (
        f"The network gives {math.prod(filter(None, shape))} outputs (shape {list(shape)}), and "
        f"{objective.task} with {objective.loss} needs {objective.outputs}: {reasons}. A last "
        "dense layer without `units` takes the right size."
    )
