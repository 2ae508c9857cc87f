"""Diagnostics: signs, in a job's rows and in its metrics, that a model is not to be trusted."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from epochal.features.metrics import loss_name
from epochal.features.targets import Classes, Target
from epochal.features.weighting import effective_rows
from epochal.planning.objective import Objective
from epochal.planning.rows import Rows
from epochal.problems import Notice
from epochal.tables.columns import TEXT_TYPES, Array, Arrays, Column, Scalars, starts
from epochal.tables.spelling import quote
from gpu_engine import Exponential, Step, Training

_FEWEST_ROWS_TO_JUDGE, _FEWEST_IN_A_CLASS = 30, 5
_SAMPLE = 2_000
_LEAK = 0.005  # the share of a guess's error that the column alone leaves
_MANY_DUPLICATES = 0.05
_HUGE_LOG_LOSS = 10
_LUCK = 4  # the log-likelihood that choosing epochs and calibrating can gain on noise
_STALLED = 1e-4  # of the first learning rate
_MOST_NAMED = 5


def diagnose_rows(
    objective: Objective, features: list[str], rows: Rows, validation: Rows | None, splits: bool
) -> list[Notice]:
    """`splits` says that rows are held out of `rows` itself."""
    if len(rows) < _FEWEST_ROWS_TO_JUDGE or objective.per_step:
        return []
    found = _rare_classes(objective, rows)
    if len(features) > 1:  # a lone feature is meant to decide the target
        found += _leaks(objective, features, rows)[:_MOST_NAMED]
    if validation or splits:
        found += _duplicates(features, rows, validation)
    return found


def steep_schedule(training: Training, rows: int) -> list[Notice]:
    schedule = training.schedule
    if not isinstance(schedule, Step | Exponential):
        return []
    steps = training.epochs * math.ceil(rows / training.batch_size) // 10
    cuts = steps // schedule.stepsize if isinstance(schedule, Step) else steps
    if schedule.gamma**cuts >= _STALLED:
        return []
    detail = (
        f"A schedule counts batches, not epochs. This one all but stops learning within {steps} "
        "batches, a tenth of the run. Raise its `gamma` or `stepsize`."
    )
    return [Notice(code="schedule_too_steep", detail=detail)]


def diagnose_metrics(
    scores: dict[str, Any], baseline_name: str, weights: Array | None = None
) -> list[Notice]:
    """`weights` are those of the rows that were scored."""
    name = loss_name(scores)
    baseline = scores.get("baseline", {})
    model_error, guess = scores.get(name), baseline.get(name)
    if model_error is None or guess is None:
        return []
    # The best epoch was chosen on these rows, so a small lead on few of them is luck.
    # For labels, luck goes by the guess's total log loss, which is small if one class is rare.
    rows = effective_rows(scores["validation_rows"], weights)
    luck = _LUCK / max(1, rows * guess) if name == "log_loss" else 2 / rows
    leads = model_error < guess * max(0.5, 0.99 - luck)
    if name == "log_loss":
        # A class that training lacks makes the guess's log loss huge, and so easy to beat.
        leads = leads and (guess < _HUGE_LOG_LOSS or scores["accuracy"] > baseline["accuracy"])
        margin = np.clip(0.75 * math.sqrt(luck), 0.1, 0.25)  # about three standard errors
        leads = leads or scores["balanced_accuracy"] > margin + baseline["balanced_accuracy"]
    if leads:
        return []
    detail = (
        f"On the validation rows the model ({name} {model_error:.4g}) is no better than "
        f"{baseline_name} ({guess:.4g}). Check the target and the columns, or add rows or epochs."
    )
    return [Notice(code="no_better_than_guess", detail=detail)]


def diagnose_answers(
    targets: list[Target], truths: list[Array], decoded: list[Array]
) -> list[Notice]:
    """Classes that the held-out rows have, and that the model never answers with."""
    found = []
    for target, truth, shares in zip(targets, truths, decoded, strict=True):
        if not isinstance(target, Classes):
            continue
        is_common = np.bincount(truth, minlength=len(target.classes)) >= _FEWEST_IN_A_CLASS
        if len(unused := np.setdiff1d(np.flatnonzero(is_common), target.choose(shares))):
            names = ", ".join(quote(target.names[at]) for at in unused[:_MOST_NAMED])
            detail = (
                f"On {len(truth):,} held-out rows the model never answers with {names}. Rank rows "
                "by `probabilities`, or give the job a `threshold` or `training.class_weight`."
            )
            found.append(
                Notice(code="class_never_predicted", detail=detail, column=target.column.name)
            )
    return found


def _rare_classes(objective: Objective, rows: Rows) -> list[Notice]:
    found = []
    for target, truth in zip(objective.targets, rows.truths, strict=True):
        if not isinstance(target, Classes):
            continue
        counts = np.bincount(truth, minlength=len(target.classes))
        if len(rare := np.flatnonzero(counts < _FEWEST_IN_A_CLASS)):
            names = ", ".join(quote(target.names[at]) for at in rare[:_MOST_NAMED])
            detail = (
                f"Classes with fewer than {_FEWEST_IN_A_CLASS} training rows ({len(rare)}) will "
                f"seldom be predicted: {names}. Add rows, or merge them with other classes."
            )
            found.append(Notice(code="rare_class", detail=detail, column=target.column.name))
    return found


def _leaks(objective: Objective, features: list[str], rows: Rows) -> list[Notice]:
    """Sorted by a column that gives the target away, neighbouring rows have the same target."""
    sample = rows.where(np.sort(np.random.default_rng(0).permutation(len(rows))[:_SAMPLE]))
    ties = np.random.default_rng(0).random(len(sample))
    found = []
    for name in features:
        column = rows.columns[name]
        if not isinstance(column, Scalars) or column.type in ("text", "tags"):
            continue
        column = column.take(sample.indices)
        values = column.labels()[0] if column.values is None else column.values
        order = np.lexsort((ties, values))
        for target, truth in zip(objective.targets, sample.truths, strict=True):
            if _unexplained(truth[order]) < _LEAK:
                detail = (
                    f"{quote(name)} alone all but decides {quote(target.column.name)}. If it is "
                    "not known yet when you predict, put it in `ignore`."
                )
                found.append(Notice(code="target_leak", detail=detail, column=name))
    return found


def _unexplained(truth: Array) -> float:
    """How much neighbours differ, over how much any two rows do."""
    if truth.ndim > 1:
        spread = 2 * truth.var(axis=0, dtype=np.float64).sum()
        steps = np.square(np.diff(truth.astype(np.float64), axis=0)).sum(axis=1).mean()
        return float(steps / spread) if spread else 1
    counts = np.bincount(truth)
    if len(truth) - counts.max() < 2 * _FEWEST_IN_A_CLASS:  # this few may be neighbours by chance
        return 1
    changes = np.count_nonzero(np.diff(truth)) - (np.count_nonzero(counts) - 1)
    return float(changes / (len(truth) - np.square(counts).sum() / len(truth)))


def _duplicates(features: list[str], rows: Rows, validation: Rows | None) -> list[Notice]:
    """Rows that recur more often than their columns' values would meet by chance."""
    if len(features) == 1 and rows.columns[features[0]].type not in ("array", "keyed", "text"):
        return []
    sets = [rows, validation] if validation else [rows]

    def share(arrange: Callable[[Array], Array]) -> float:
        joined = np.zeros(sum(map(len, sets)), np.int64)
        for name in features:
            hashes = np.concatenate(
                [_hashes(subset.columns[name])[subset.indices] for subset in sets]
            )
            joined = _mixed(joined + arrange(hashes))
        seen, held = pl.Series(joined[: len(rows)]), pl.Series(joined[len(rows) :])
        recurs = held.is_in(seen.implode()) if validation else seen.is_duplicated()
        return float(recurs.to_numpy().mean())

    if (found := share(np.asarray)) < _MANY_DUPLICATES:
        return []
    by_chance = share(np.random.default_rng(0).permutation) if len(features) > 1 else 0
    if found < _MANY_DUPLICATES + by_chance:
        return []
    return [repeated_rows(found)]


def repeated_rows(share: float) -> Notice:
    detail = (
        f"{share:.0%} of the validation rows have the same features as a training row, or nearly, "
        "so the metrics may flatter the model. Remove repeated rows, or keep them together with "
        "`training.split_by`."
    )
    return Notice(code="duplicate_rows", detail=detail)


def _mixed(hashes: Array) -> Array:
    mixed: Array = (hashes ^ hashes >> 32) * 0x2545F4914F6CDD1D
    return mixed


def _hashes(column: Column) -> Array:
    if isinstance(column, Scalars):
        if column.text is not None and column.type in TEXT_TYPES:
            return column.text.hash().to_numpy().view(np.int64)
        return _mixed(column.numbers().astype(np.float64).view(np.int64))
    if isinstance(column, Arrays) and column.lengths is not None:
        parts = np.split(column.values, starts(column.lengths)[1:])
    else:
        parts = list(column.values)
    return np.array([hash(part.tobytes()) for part in parts])
