"""`layer`: a hidden layer's output for each row."""

import math
from typing import Any

from epochal.inference.answers import Addition, RowAnswer
from epochal.inference.extras import no_embeddings
from epochal.model.document import TrainedModel
from epochal.tables.columns import Array
from epochal.tables.spelling import quote
from gpu_engine import Examples

_MOST_LISTED = 30


class Embeddings(Addition):
    """Of an ensemble's first network, since the members' units do not correspond."""

    name = "embeddings"

    def __init__(self, model: TrainedModel, layer: str) -> None:
        shapes = model.network.layer_shapes
        if layer not in shapes:
            listed = ", ".join(map(quote, list(shapes)[-_MOST_LISTED:]))
            raise no_embeddings(f"none is named {quote(layer)}. There are: {listed}")
        if model.file.per_step or None in shapes[layer]:
            raise no_embeddings(f"{quote(layer)} does not give one output for each row")
        self._network, self._layer = model.network, layer
        self._shape = list(filter(None, shapes[layer]))
        self.width = math.prod(self._shape)

    def compute(self, examples: Examples, decoded: list[Array]) -> Array:
        return self._network.layer_output(examples, self._layer).reshape(len(examples), -1)

    def to_list(self, answer: RowAnswer, values: Array) -> list[Any]:
        return list(values.reshape(len(values), *self._shape).tolist())

    def column_names(self) -> list[str]:
        return [f"embedding_{at}" for at in range(self.width)]
