"""Permutation importance: how much worse a model does when one column is shuffled."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel, Field

from epochal.features import metrics
from epochal.features.origins import Places, places_of_columns
from epochal.memory import reserve, stop_if_abandoned
from epochal.model.document import TrainedModel
from epochal.planning.rows import Rows
from epochal.tables.columns import Array
from gpu_engine import Examples

MOST_COLUMNS = 200
_FEWEST_ROWS, _MOST_ROWS = 100, 2_000
_MOST_BYTES, _COPIES, _ANSWERED_NUMBER_BYTES = 2**25, 4, 8
_WORK = 2e10  # multiplications: about a second

# Answers for examples, which stand for the table's rows at these indices.
Predictor = Callable[[Examples, Array], list[Array]]


class Importance(BaseModel):
    column: str
    importance: float = Field(description="The rise in the mean loss when it is shuffled.")


def importances(model: TrainedModel, rows: Rows, predict: Predictor) -> list[Importance] | None:
    names = model.file.feature_names
    if len(names) > MOST_COLUMNS or model.file.per_step:
        return None
    weights = sum(tensor.size for tensor in model.network.parameters.values()) * len(model.members)
    count = int(np.clip(_WORK / (len(names) * max(1, weights)), _FEWEST_ROWS, _MOST_ROWS))
    preprocessing = model.file.preprocessing
    outputs = sum(target.outputs for target in model.file.targets)
    row_bytes = preprocessing.row_bytes(rows.columns) + _ANSWERED_NUMBER_BYTES * outputs
    count = min(count, max(_FEWEST_ROWS, _MOST_BYTES // row_bytes))
    generator = np.random.default_rng(0)
    rows = rows.where(np.sort(generator.permutation(len(rows))[:count]))
    # Few rows are shuffled several times over, so that no score depends on one shuffle.
    repeats = np.tile(np.arange(len(rows)), max(1, min(count, 500) // len(rows)))
    truths, shuffled = [truth[repeats] for truth in rows.truths], generator.permutation(repeats)
    indices = rows.indices[repeats]
    reserve(_COPIES * len(indices) * row_bytes, "The features' importance")
    # Encoded once: a column is shuffled by moving the numbers that were made of it.
    encoded = preprocessing.encode_rows(rows.columns, indices)
    places = places_of_columns(preprocessing)

    def loss(changed: dict[str, Places]) -> float:
        stop_if_abandoned()
        inputs, lengths = dict(encoded.inputs), dict(encoded.lengths)
        for name, at in changed.items():
            inputs[name] = inputs[name].copy()
            inputs[name][:, at] = inputs[name][:, at][shuffled]
            if name in lengths:
                lengths[name] = lengths[name][shuffled]
        decoded = predict(Examples(inputs, lengths=lengths), indices)
        losses: list[Array] = [
            metrics.row_losses(truth, predicted)
            for truth, predicted in zip(truths, decoded, strict=True)
        ]
        return float(np.mean(losses))

    usual = loss({})
    rises = {name: loss(places[name]) - usual for name in names}
    ranked = sorted(names, key=lambda name: -rises[name])
    return [Importance(column=name, importance=rises[name]) for name in ranked]
