"""Permutation importance: how much worse a model does when one column is shuffled."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel, Field

from epochal.features import metrics
from epochal.model.document import TrainedModel
from epochal.planning.rows import Rows
from epochal.tables.columns import Array, Column
from gpu_engine import Examples

MOST_COLUMNS = 200
_FEWEST_ROWS, _MOST_ROWS = 100, 2_000
_MOST_BYTES_TO_REPEAT = 2**24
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
    generator = np.random.default_rng(0)
    rows = rows.where(np.sort(generator.permutation(len(rows))[:count]))
    # Few rows are shuffled several times over, so that no score depends on one shuffle.
    room = _MOST_BYTES_TO_REPEAT // model.file.preprocessing.encoded_bytes(rows.columns)
    repeats = np.tile(np.arange(len(rows)), max(1, min(room, min(count, 500) // len(rows))))
    truths, shuffled = [truth[repeats] for truth in rows.truths], generator.permutation(repeats)
    indices = rows.indices[repeats]
    columns = {name: rows.columns[name].take(indices) for name in names}

    def loss(changed: dict[str, Column]) -> float:
        decoded = predict(model.file.preprocessing.encode(columns | changed), indices)
        losses: list[Array] = [
            metrics.row_losses(truth, predicted)
            for truth, predicted in zip(truths, decoded, strict=True)
        ]
        return float(np.mean(losses))

    usual = loss({})
    rises = {name: loss({name: columns[name].take(shuffled)}) - usual for name in names}
    ranked = sorted(names, key=lambda name: -rises[name])
    return [Importance(column=name, importance=rises[name]) for name in ranked]
