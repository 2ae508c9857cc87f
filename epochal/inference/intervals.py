"""`interval`: bounds around each predicted number."""

from typing import Any

import numpy as np

from epochal.features.conformal import MOST_OUTPUTS
from epochal.features.targets import Values
from epochal.inference.answers import Addition, RowAnswer
from epochal.inference.extras import no_interval
from epochal.model.document import TrainedModel
from epochal.tables.columns import Array
from gpu_engine import Examples


class Intervals(Addition):
    """For each output, the lower and then the upper bound."""

    name = "intervals"

    def __init__(self, model: TrainedModel, level: float) -> None:
        file = model.file
        self._targets = [target for target in file.targets if isinstance(target, Values)]
        outputs = sum(target.outputs for target in self._targets)
        if file.task != "regression":
            raise no_interval("it predicts classes. Their `probabilities` say how sure it is")
        if outputs > MOST_OUTPUTS:
            raise no_interval(f"it has over {MOST_OUTPUTS:,} outputs")
        if file.conformal is None:
            raise no_interval(
                "it has no record of its errors on held-out rows. Train it again, with a "
                "`training.validation` of rows that are new to it"
            )
        if level > (highest := file.conformal.highest_level):
            raise no_interval(f"its few held-out rows support one of at most {highest:g}")
        self._conformal, self._level, self.width = file.conformal, level, 2 * outputs

    def compute(self, examples: Examples, decoded: list[Array]) -> Array:
        answers = np.hstack(decoded)
        margins = self._conformal.margins(examples, decoded, self._level)
        bounds = np.stack([answers - margins, answers + margins], axis=2).reshape(len(answers), -1)
        for target, part in self._by_target(bounds):
            part.clip(*target.signed_range, out=part)
        return bounds

    def to_list(self, answer: RowAnswer, values: Array) -> list[Any]:
        pairs = (
            zip(target.answers(part[:, 0::2]), target.answers(part[:, 1::2]), strict=True)
            for target, part in self._by_target(values)
        )
        return answer.by_target([list(map(list, each)) for each in pairs])

    def column_names(self) -> list[str]:
        names = []
        for target in self._targets:
            prefix = f"{target.column.name}_" if len(self._targets) > 1 else ""
            has_places = target.column.type in ("array", "keyed")
            for suffix in [f"_{key}" for key in target.names] if has_places else [""]:
                names += [f"{prefix}lower{suffix}", f"{prefix}upper{suffix}"]
        return names

    def _by_target(self, bounds: Array) -> list[tuple[Values, Array]]:
        ends = np.cumsum([2 * target.outputs for target in self._targets])
        return list(zip(self._targets, np.split(bounds, ends[:-1], axis=1), strict=True))
