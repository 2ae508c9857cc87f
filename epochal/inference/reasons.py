"""`explain`: Shapley values, by sampling orders of the columns (Štrumbelj and Kononenko, 2014).

A walk leads from each background row to the row to explain, one column at a time. A column's
contribution is the mean change in the answer at its step, so the contributions add up exactly.
Every row takes the same walks, and so its reasons do not depend on the rows beside it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from epochal.features.origins import places_of_columns
from epochal.features.targets import Classes
from epochal.inference.answers import Addition, RowAnswer
from epochal.inference.extras import no_reasons
from epochal.memory import reserve, stop_if_abandoned
from epochal.model.document import TrainedModel
from epochal.tables.columns import Array
from epochal.tables.spelling import quote
from gpu_engine import Examples

_NUMBERS_AT_ONCE, _BYTES_A_NUMBER = 2**20, 24


class Reasons(Addition):
    """For each target: the baseline, and then each column's contribution."""

    name = "reasons"

    def __init__(self, model: TrainedModel) -> None:
        file = model.file
        if file.per_step:
            raise no_reasons("it answers for each step of a sequence")
        for target in file.targets:
            if not isinstance(target, Classes) and target.outputs > 1:
                raise no_reasons(f"{quote(target.column.name)} is not one number or one label")
        self._model, self._columns = model, file.feature_names
        self._background = model.encoded_background
        self.width = len(file.targets) * (1 + len(self._columns))
        # Half the orders are the others' reverse, which cancels most of the sampling error.
        steps = np.tile(np.arange(len(self._columns)), (len(self._background) // 2 + 1, 1))
        steps = np.random.default_rng(0).permuted(steps, axis=1)
        both_ways = np.stack([steps, len(self._columns) - 1 - steps], axis=1)
        self._steps = np.vstack(list(both_ways))[: len(self._background)]  # [walk, column]
        self._owners = _owners(model)
        self._turns = {  # [walk, place]: the step at which a place takes the row's number
            name: self._steps[:, owners].astype(np.int32) for name, owners in self._owners.items()
        }

    @property
    def steps_a_row(self) -> int:
        return self._steps.size

    def compute(self, examples: Examples, decoded: list[Array]) -> Array:
        targets = self._model.file.targets
        explained = [
            target.choose(values) if isinstance(target, Classes) else np.zeros(len(values), np.intp)
            for target, values in zip(targets, decoded, strict=True)
        ]
        examples, background = _padded_alike(examples, self._background)
        starts = self._model.predict(background)
        numbers = sum(values[0].size for values in (*examples.inputs.values(), *decoded))
        walked = numbers * len(background)
        at_once = min(walked * len(examples) * self.width, max(walked, _NUMBERS_AT_ONCE))
        reserve(_BYTES_A_NUMBER * at_once, "Explaining")
        result = np.empty((len(examples), len(targets), 1 + len(self._columns)))
        for rows in _runs(len(examples), len(background) * max(numbers, self.width)):
            changes = self._changes(examples, background, rows)
            path = np.empty((len(targets), len(rows), len(background), 1 + len(self._columns)))
            for at, start in enumerate(starts):
                path[at, :, :, 0] = start[:, explained[at][rows]].T
            row, walk, step = np.nonzero(changes)
            for part in _runs(len(row), numbers):
                stop_if_abandoned()
                mixed = self._mixed(examples, background, rows[row[part]], walk[part], step[part])
                for at, values in enumerate(self._model.predict(mixed)):
                    chosen = values[np.arange(len(part)), explained[at][rows[row[part]]]]
                    path[at, row[part], walk[part], 1 + step[part]] = chosen
            result[rows] = self._summed(path, changes).swapaxes(0, 1)
        return result.reshape(len(examples), -1)

    def _changes(self, examples: Examples, background: Examples, rows: Array) -> Array:
        """[row, walk, step]: whether the step changes anything. Others need no answer."""
        differs = np.zeros((len(rows), len(background), len(self._columns)), bool)
        for name, owners in self._owners.items():
            if len(owners) == 1:
                differs[:, :, owners[0]] = True
                continue
            order = np.argsort(owners, kind="stable")
            columns, firsts = np.unique(owners[order], return_index=True)
            ours, theirs = examples.inputs[name][rows][:, order], background.inputs[name][:, order]
            differs[:, :, columns] |= np.logical_or.reduceat(ours[:, None] != theirs, firsts, 2)
        return np.take_along_axis(differs, np.argsort(self._steps, axis=1)[None], axis=2)

    def _mixed(
        self, examples: Examples, background: Examples, row: Array, walk: Array, step: Array
    ) -> Examples:
        """For each entry: the walk's background row, with the row's columns up to that step."""
        inputs, lengths = {}, {}
        for name in self._owners:
            is_taken = self._turns[name][walk] <= step.astype(np.int32)[:, None]
            inputs[name] = mixed = background.inputs[name][walk]
            mask = is_taken.reshape(*is_taken.shape, *[1] * (mixed.ndim - 2))
            np.copyto(mixed, examples.inputs[name][row], where=mask)
            if name in examples.lengths:
                ours, theirs = examples.lengths[name][row], background.lengths[name][walk]
                lengths[name] = np.where(is_taken[:, 0], ours, theirs)
        return Examples(inputs, lengths=lengths)

    def _summed(self, path: Array, changes: Array) -> Array:
        """From the answers [target, row, walk, 1 + step] to [target, row, 1 + column]."""
        latest = np.maximum.accumulate(changes * np.arange(1, path.shape[3]), axis=2)
        after = np.take_along_axis(path, latest[None], axis=3)
        by_step = np.diff(after, axis=3, prepend=path[..., :1])
        by_column = np.take_along_axis(by_step, self._steps[None, None], axis=3)
        return np.asarray(np.concatenate([path[..., :1], by_column], axis=3).mean(axis=2))

    def to_list(self, answer: RowAnswer, values: Array) -> list[Any]:
        def spelt(baseline: float, *shares: float) -> dict[str, Any]:
            contributions = dict(zip(self._columns, shares, strict=True))
            return {"baseline": baseline, "contributions": contributions}

        parts = np.split(values, len(answer.targets), axis=1)
        return answer.by_target([[spelt(*row) for row in part.tolist()] for part in parts])

    def column_names(self) -> list[str]:
        targets = self._model.file.targets
        prefixes = [f"{target.column.name}_" for target in targets] if targets[1:] else [""]
        names = ["baseline", *(f"contribution_{column}" for column in self._columns)]
        return [prefix + name for prefix in prefixes for name in names]


def _owners(model: TrainedModel) -> dict[str, Array]:
    """For each input: the column of each of its places, or the one column of them all."""
    preprocessing = model.file.preprocessing
    owners = {
        each.name: np.zeros(1 if each.text or each.shaped else each.shape[0] or 1, np.intp)
        for each in preprocessing.inputs
    }
    places = places_of_columns(preprocessing)
    for at, column in enumerate(model.file.feature_names):
        for name, where in places[column].items():
            owners[name][where] = at
    return owners


def _runs(count: int, numbers_each: int) -> Iterator[Array]:
    size = max(1, _NUMBERS_AT_ONCE // numbers_each)
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def _padded_alike(first: Examples, second: Examples) -> tuple[Examples, Examples]:
    def padded(examples: Examples) -> Examples:
        inputs = dict(examples.inputs)
        for name in examples.lengths:
            longest = max(first.inputs[name].shape[1], second.inputs[name].shape[1])
            margins = [(0, 0)] * inputs[name].ndim
            margins[1] = (0, longest - inputs[name].shape[1])
            inputs[name] = np.pad(inputs[name], margins)
        return Examples(inputs, lengths=examples.lengths)

    return padded(first), padded(second)
