"""A model's answers for some rows, set against their targets."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from epochal.evaluation.held_out import HeldOut
from epochal.evaluation.importance import Importance, importances
from epochal.features import metrics
from epochal.features.schema import Columns, bind
from epochal.features.targets import Classes, Target, Task, is_binary, is_one_hot
from epochal.inference.answers import Answer, answer_bound
from epochal.kinds.brainjs import scoring
from epochal.kinds.brainjs.samples import as_samples
from epochal.kinds.forecast.answers import backtest
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.planning.objective import Objective
from epochal.planning.rows import Rows, bind_with_targets
from epochal.problems import Notice
from epochal.tables.columns import Array, starts
from epochal.tables.inference import Hints

WORST_ROWS = 10
SAMPLED_ROWS = 500
MOST_CLASSES_IN_MATRIX = 500


class ConfusionMatrix(BaseModel):
    labels: list[Any]
    counts: list[list[int]] = Field(description="counts[i][j]: of label i, and predicted as j.")


class AnsweredRow(BaseModel):
    row: int = Field(description="From 1.")
    expected: Any
    predicted: Any


class WorstRow(AnsweredRow):
    loss: float = Field(description="The log loss for labels, else the mean squared error.")


class Evaluation(scoring.Score):
    model_id: str
    rows: int = Field(description="Those that have a target.")
    metrics: dict[str, Any]
    confusion_matrix: ConfusionMatrix | None
    sample: list[AnsweredRow] | None = Field(
        description="Rows at random, if one number is predicted."
    )
    worst_rows: list[WorstRow]
    feature_importance: list[Importance] | None
    warnings: list[Notice]


def evaluate(
    model_id: str,
    model: TrainedModel,
    columns: Columns,
    hints: Hints,
    limits: Limits,
    *,
    explain: bool = True,
) -> Evaluation:
    """`explain` adds the features' importance, which takes most of the time."""
    file = model.file
    warnings: list[Notice] = []
    if forecaster := file.forecaster:
        count, figures = backtest(
            model, forecaster, bind(file.input_schema, columns, hints), warnings
        )
        return Evaluation(
            model_id=model_id,
            rows=count,
            metrics=figures,
            confusion_matrix=None,
            sample=None,
            worst_rows=[],
            feature_importance=None,
            warnings=warnings,
        )
    objective = Objective(file.task, model.network.loss, file.targets, file.per_step)
    columns = bind_with_targets(file.preprocessing, objective, columns, hints)
    if file.brainjs:
        columns = as_samples(columns, file.feature_names, file.targets)
    rows = Rows.with_targets(columns, objective, warnings)
    # All rows are answered, so that an error or a warning names the row as the user counts it.
    answer = answer_bound(model, columns, warnings, limits)
    decoded = [rows.pick(own) for own in answer.decoded]
    result = _report(model_id, model, rows, rows, decoded, warnings)
    if explain:
        result.feature_importance = importances(model, rows, lambda own, _: model.predict(own))
    if file.brainjs is None:
        return result
    examples = rows.inputs(file.preprocessing)
    (inputs,), targets = examples.inputs.values(), rows.outputs(objective, (objective.outputs,))
    test = scoring.score(
        inputs, targets, model.network.predict(examples), file.brainjs.binaryThresh
    )
    return result.model_copy(update={name: getattr(test, name) for name in test.model_fields_set})


def evaluate_held_out(model_id: str, held_out: HeldOut) -> Evaluation:
    """The metrics are those that the job reported."""
    model, rows, predict = held_out.model, held_out.rows, held_out.predict
    decoded = predict(rows.inputs(model.file.preprocessing), rows.indices)
    result = _report(model_id, model, rows, held_out.training_rows, decoded, [])
    result.feature_importance = importances(model, rows, predict)
    return result


def _report(
    model_id: str,
    model: TrainedModel,
    rows: Rows,
    guess_from: Rows,
    decoded: list[Array],
    warnings: list[Notice],
) -> Evaluation:
    file, truths = model.file, rows.truths
    figures = metrics.report(file.task, file.targets, guess_from.truths, truths, decoded)
    return Evaluation(
        model_id=model_id,
        rows=len(rows),
        metrics=metrics.json_safe(figures),
        confusion_matrix=_confusion(model, truths[0], decoded[0]),
        sample=_sample(file.task, rows, decoded),
        worst_rows=_worst_rows(file.task, file.targets, rows, decoded),
        feature_importance=None,
        warnings=warnings,
    )


def _sample(task: Task, rows: Rows, decoded: list[Array]) -> list[AnsweredRow] | None:
    """For a plot of predicted against actual."""
    if task != "regression" or [own.shape for own in decoded] != [(len(rows), 1)]:
        return None
    truth = rows.truths[0]
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows))[:SAMPLED_ROWS])
    return [
        AnsweredRow(
            row=rows.indices[at] + 1, expected=truth[at].item(), predicted=decoded[0][at].item()
        )
        for at in chosen
    ]


def _confusion(model: TrainedModel, truth: Array, decoded: Array) -> ConfusionMatrix | None:
    """For a single target that puts each row in one class."""
    file = model.file
    target = file.targets[0]
    labels: list[Any]
    if len(file.targets) > 1 or (file.task == "regression" and not file.brainjs):
        return None
    if isinstance(target, Classes):
        labels, chosen = target.classes, decoded.argmax(axis=1)
    elif is_one_hot(truth):
        labels = target.keys or [*range(target.outputs)]
        truth, chosen = truth.argmax(axis=1), decoded.argmax(axis=1)
    elif target.outputs == 1 and is_binary(truth):
        threshold = file.brainjs.binaryThresh if file.brainjs else 0.5
        labels, truth, chosen = [0, 1], truth[:, 0].astype(np.intp), decoded[:, 0] > threshold
    else:
        return None
    if (size := len(labels)) > MOST_CLASSES_IN_MATRIX:
        return None
    counts = np.bincount(truth * size + chosen, minlength=size * size)
    return ConfusionMatrix(labels=labels, counts=counts.reshape(size, size).tolist())


def _worst_rows(
    task: Task, targets: list[Target], rows: Rows, decoded: list[Array]
) -> list[WorstRow]:
    truths = rows.truths
    losses = np.mean([metrics.row_losses(*pair) for pair in zip(truths, decoded, strict=True)], 0)
    lengths = np.ones(len(rows), np.intp) if rows.lengths is None else rows.lengths
    firsts = starts(lengths)
    losses = np.add.reduceat(losses, firsts) / lengths

    def spell(parts: list[Array]) -> Any:
        own_length = None if rows.lengths is None else np.array([len(parts[0])])
        return Answer(task, targets, parts, [], own_length).predictions[0]

    worst = []
    for at in np.argsort(-losses, kind="stable")[:WORST_ROWS]:
        span = slice(firsts[at], firsts[at] + lengths[at])
        expected = [
            np.equal.outer(own[span], range(len(target.names))) if own.ndim == 1 else own[span]
            for target, own in zip(targets, truths, strict=True)
        ]
        worst.append(
            WorstRow(
                row=rows.indices[at] + 1,
                expected=spell(expected),
                predicted=spell([own[span] for own in decoded]),
                loss=losses[at],
            )
        )
    return worst
