"""A job's rows: which have a target, how they are encoded, and what each weighs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from epochal.features import steps
from epochal.features.encoders import Keys, by_keys
from epochal.features.fingerprints import ALL_ROWS, LearntRows, hash_rows
from epochal.features.preprocessing import Preprocessing
from epochal.features.schema import Columns, bind
from epochal.features.targets import Classes, is_binary, is_one_hot
from epochal.planning.objective import Objective
from epochal.problems import Notice, Problem
from epochal.spec.job import TrainingSpec
from epochal.tables.columns import Array, Column, Keyed, starts
from epochal.tables.hints import Hints
from epochal.tables.levels import LevelIndex
from epochal.tables.matching import require_columns
from epochal.tables.spelling import quote, suggest
from gpu_engine import Examples


@dataclass(frozen=True)
class Rows:
    """Some rows of a table. Nothing is copied until they are encoded."""

    columns: Columns
    all_truths: list[Array]  # for each target: an entry for each row of the table, or each step
    all_lengths: Array | None  # if the targets are for each step
    indices: Array  # in ascending order
    all_weights: Array | None = None  # for each row of the table

    @classmethod
    def with_targets(cls, columns: Columns, objective: Objective, warnings: list[Notice]) -> Self:
        targets = objective.targets
        lengths = steps.lengths_of(columns[objective.per_step]) if objective.per_step else None
        try:
            truths = [target.truth(columns) for target in targets]
        except Problem as problem:
            if lengths is not None and problem.row:  # `problem.row` counts steps, not rows
                row = steps.row_of(problem.row - 1, lengths) + 1
                problem.detail = problem.detail.replace(f"Row {problem.row}", f"Row {row}", 1)
                problem.row = row
            raise
        known = np.all([t.is_known(truth) for t, truth in zip(targets, truths, strict=True)], 0)
        if lengths is not None:
            known = np.logical_and.reduceat(known, starts(lengths))
        if not known.any():
            raise Problem("unfit_target", "No row has a value for every target.", field="target")
        if not known.all():
            detail = (
                f"Rows without a target are left out: {np.count_nonzero(~known):,} of "
                f"{len(known):,}, the first being row {known.argmin() + 1}."
            )
            warnings.append(Notice(code="rows_without_target", detail=detail))
        return cls(columns, truths, lengths, np.flatnonzero(known))

    def weighted(self, weights: Array | None) -> Self:
        """Given a weight for each row of the table. Rows that weigh nothing are left out."""
        if weights is None:
            return self
        if not len(indices := self.indices[weights[self.indices] > 0]):
            raise Problem("invalid_weight", "Every row has the weight 0.", field="weight")
        return replace(self, indices=indices, all_weights=weights)

    @property
    def row_weights(self) -> Array | None:
        """With a mean of 1, so that their unit does not act as a learning rate."""
        if self.all_weights is None:
            return None
        weights = self.all_weights[self.indices]
        return np.asarray(weights / weights.mean())

    @property
    def weights(self) -> Array | None:
        """For each entry of a truth."""
        weights, lengths = self.row_weights, self.lengths
        return weights if weights is None or lengths is None else np.repeat(weights, lengths)

    def __len__(self) -> int:
        return len(self.indices)

    def where(self, chosen: Array) -> Rows:
        return replace(self, indices=self.indices[chosen])

    def over_table(self, values: Array) -> Array:
        """Spread values that end in an axis of these rows over the table's rows, with 0 between."""
        spread = np.zeros((*values.shape[:-1], self._table_rows), values.dtype)
        spread[..., self.indices] = values
        return spread

    @property
    def _table_rows(self) -> int:
        return len(self.all_truths[0] if self.all_lengths is None else self.all_lengths)

    @property
    def _is_whole_table(self) -> bool:
        return len(self) == self._table_rows

    @property
    def lengths(self) -> Array | None:
        return None if self.all_lengths is None else self.all_lengths[self.indices]

    def pick(self, entries: Array) -> Array:
        """These rows' part of an array that is laid out as a truth is."""
        if self._is_whole_table:
            return entries
        chosen = self.indices
        if self.all_lengths is not None:
            is_chosen = np.bincount(chosen, minlength=len(self.all_lengths)) > 0
            chosen = np.repeat(is_chosen, self.all_lengths)
        picked: Array = entries[chosen]
        return picked

    @property
    def truths(self) -> list[Array]:
        return [self.pick(truth) for truth in self.all_truths]

    def inputs(self, preprocessing: Preprocessing) -> Examples:
        if self._is_whole_table and all(each.tensor for each in preprocessing.inputs):
            return preprocessing.encode(self.columns)  # which may need no copy at all
        varies = any(None in shape for shape in preprocessing.shapes.values())
        if varies or len(blocks := preprocessing.blocks(self.columns, self.indices)) <= 1:
            return preprocessing.encode_rows(self.columns, self.indices)
        inputs: dict[str, Array] = {}
        start = 0
        for block in blocks:
            for name, part in preprocessing.encode_rows(self.columns, block).inputs.items():
                if name not in inputs:
                    inputs[name] = np.empty((len(self), *part.shape[1:]), part.dtype)
                inputs[name][start : start + len(block)] = part
            start += len(block)
        return Examples(inputs)

    def outputs(self, objective: Objective, shape: tuple[int, ...]) -> Array:
        """What the network, whose outputs have this shape, should give for these rows."""
        if (lengths := self.lengths) is None:
            return self._encoded(objective, shape)
        return steps.pad(self._encoded(objective, (objective.outputs,)), lengths)

    def _encoded(self, objective: Objective, shape: tuple[int, ...]) -> Array:
        if objective.loss == "cross_entropy" and isinstance(objective.targets[0], Classes):
            return self.truths[0]
        pairs = zip(objective.targets, self.truths, strict=True)
        parts = [target.encode(truth) for target, truth in pairs]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return np.ascontiguousarray(joined, np.float32).reshape(len(joined), *shape)

    def classes(self, objective: Objective) -> Array | None:
        """Each row's class under the first target, if that is a choice of one."""
        if objective.per_step:
            return None
        truth = self.truths[0]
        if isinstance(objective.targets[0], Classes):
            return truth
        if objective.task != "classification":
            return None
        if truth.shape[1] == 1 and is_binary(truth):
            return truth[:, 0].astype(np.intp)
        return truth.argmax(axis=1) if is_one_hot(truth > 0.5) else None


def bind_with_targets(
    preprocessing: Preprocessing, objective: Objective, columns: Columns, hints: Hints
) -> dict[str, Column]:
    """Read other data's columns as a model's features and targets."""
    schema = [target.column for target in objective.targets]
    if objective.per_step is None:
        return bind(preprocessing.columns + schema, columns, hints)
    features = bind(preprocessing.columns, columns, hints)
    names = require_columns([wanted.name for wanted in schema], columns).values()
    unrolled = {name: steps.unroll(columns[name], features[objective.per_step]) for name in names}
    return features | bind(schema, unrolled, hints)


def row_hashes(preprocessing: Preprocessing, objective: Objective, bound: Columns) -> Array:
    """Of each row's features and targets. Targets for each step are left out."""
    targets = [] if objective.per_step else [target.column for target in objective.targets]
    columns = {column.name: bound[column.name] for column in targets}
    return hash_rows((columns | _features_as_read(preprocessing, bound)).values())


def rough_row_hashes(preprocessing: Preprocessing, bound: Columns) -> Array:
    """These mostly outlast rounding, and a revised target."""
    return hash_rows(_features_as_read(preprocessing, bound).values(), roughly=True)


def learnt_share(
    learnt: LearntRows | None,
    preprocessing: Preprocessing,
    objective: Objective,
    bound: Columns,
    among: Array | slice = ALL_ROWS,
) -> float:
    """How many of these rows were trained on: as they are, rounded, or with other targets."""
    if learnt is None:
        return 0
    exact = learnt.overlap(row_hashes(preprocessing, objective, bound), among)
    if learnt.roughly is None:
        return exact
    return max(exact, learnt.roughly.overlap(rough_row_hashes(preprocessing, bound)[among]))


def _features_as_read(preprocessing: Preprocessing, bound: Columns) -> dict[str, Column]:
    columns = {column.name: bound[column.name] for column in preprocessing.columns}
    for encoder in (encoder for each in preprocessing.inputs for encoder in each.encoders):
        if isinstance(encoder, Keys):  # a key that the model does not read makes no row new
            values = by_keys(bound, encoder.column, encoder.keys)[0]
            columns[encoder.column] = Keyed(encoder.column, values, encoder.keys)
    return columns


def class_weights(training: TrainingSpec, objective: Objective, rows: Rows) -> Array | None:
    """Return each class's weight in the loss. `balanced` makes the classes weigh the same."""
    wanted, field = training.class_weight, "training.class_weight"
    if wanted is None:
        return None
    classes = rows.classes(objective)
    if classes is None or len(objective.targets) > 1:
        detail = "`class_weight` needs a single target that puts each row in one class."
        raise Problem("conflicting_fields", detail, field=field)
    target = objective.targets[0]
    names = target.names if len(target.names) > 1 else ["0", "1"]
    counts = np.bincount(classes, rows.weights, minlength=len(names))
    if isinstance(wanted, str):
        balanced: Array = len(rows) / np.count_nonzero(counts) / np.where(counts, counts, 1)
        return balanced.astype(np.float32)
    weights = np.ones(len(counts), np.float32)
    index = target.index if isinstance(target, Classes) else LevelIndex(names, True)
    for name, weight in wanted.items():
        if (at := index.find(name)) < 0:
            detail = f"The target has no class {quote(name)}. {suggest(name, names)}"
            raise Problem("unknown_class", detail, field=field)
        weights[at] = weight
    if not weights[classes].any():
        raise Problem("conflicting_fields", "Every class has the weight 0.", field=field)
    return weights
