"""What a job learns: its task, its loss, and its targets as a network's outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from epochal.features.schema import ColumnSchema
from epochal.features.tags import MOST_TAGS, find_tags
from epochal.features.targets import (
    Classes,
    Label,
    Target,
    Task,
    Values,
    find_classes,
    is_binary,
    is_one_hot,
)
from epochal.model.document import TrainedModel
from epochal.planning.selection import Selection
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec
from epochal.tables import ColumnSummary
from epochal.tables.columns import TEXT_TYPES, Array, Arrays, Column, Keyed, Scalars
from epochal.tables.matching import find_name
from epochal.tables.spelling import quote
from epochal.tables.tags import are_lists_of_text, list_lengths
from gpu_engine import (
    ActivationSettings,
    Concat,
    Conv2d,
    Gru,
    Layer,
    Loss,
    Lstm,
    Network,
    Quantile,
    Sequential,
)

CLASSIFICATION_LOSSES = ("cross_entropy", "binary_cross_entropy")
_BOUNDED = ("tanh", "hard_sigmoid", "clamp")
FEW_VALUES = 20
MAX_CLASSES = 10_000


@dataclass(frozen=True)
class Objective:
    task: Task
    loss: Loss
    targets: list[Target]
    per_step: str | None = None  # the feature column for each of whose steps there is a target
    weight: str | None = None  # the column that says how much each row counts

    @classmethod
    def of(cls, model: TrainedModel) -> Self:
        file = model.file
        return cls(file.task, model.network.loss, file.targets, file.per_step, file.weight)

    @property
    def outputs(self) -> int:
        return sum(target.outputs for target in self.targets)

    def with_quantile_level(self) -> Self:
        """With targets that say whether the answers are quantiles, so that metrics can tell."""
        update = {"quantile": self.loss.level if isinstance(self.loss, Quantile) else None}
        targets = [
            t.model_copy(update=update) if isinstance(t, Values) else t for t in self.targets
        ]
        return replace(self, targets=targets)


def from_the_end(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in reversed(layers):
        yield from from_the_end(layer.layers) if isinstance(layer, Sequential) else [layer]


def last_units(network: Network | None) -> int | None:
    """How many outputs the user gave the network, if any."""
    for layer in from_the_end(network.layers if network else []):
        if isinstance(layer, Concat):
            break
        if isinstance(layer, Conv2d):
            return layer.filters
        if hasattr(layer, "units"):
            units: int | None = layer.units
            return units
    return None


def last_activation(network: Network | None) -> str:
    for layer in from_the_end(network.layers if network else []):
        if isinstance(layer, Gru | Lstm):
            return "tanh"
        chosen = (
            layer if isinstance(layer, ActivationSettings) else getattr(layer, "activation", None)
        )
        if chosen is not None:
            return chosen if isinstance(chosen, str) else str(chosen.type)
    return "linear"


def choose_objective(spec: JobSpec, selection: Selection, warnings: list[Notice]) -> Objective:
    columns = [selection.columns[name] for name in selection.targets]
    for column in columns:
        _check_learnable(column, selection.summaries[column.name])
        if isinstance(column, Scalars) and find_name(column.name, spec.columns) is None:
            _check_lists(column, selection)
    task = spec.task or _task_of_loss(spec, selection)
    if task is None:
        guesses = {
            column.name: _guess_task(column, selection.summaries[column.name], spec.network)
            for column in columns
        }
        task = _agree(guesses, columns)
        warnings += [
            _close_call(column) for column in columns if _is_close(column, task, selection)
        ]
    is_regression = task == "regression"
    chosen = (
        _regression(spec, columns) if is_regression else _classification(spec, columns, selection)
    )
    return replace(chosen, per_step=selection.per_step, weight=selection.weight)


def _check_learnable(column: Column, summary: ColumnSummary) -> None:
    if summary.missing == len(column) or summary.distinct == 0:
        raise unfit_target(column.name, "has no values")
    if column.type == "tags" and (summary.distinct or 0) > MOST_TAGS:
        cause = f"has {summary.distinct:,} different tags. Keep the {MOST_TAGS:,} commonest at most"
        raise unfit_target(column.name, cause)
    if column.type == "datetime":
        raise unfit_target(column.name, "holds dates. Predict a number of days instead")
    if isinstance(column, Arrays) and column.lengths is not None:
        row = int(np.argmax((column.lengths != column.lengths[0]) & (column.lengths > 0))) + 1
        cause = (
            f"holds arrays of different lengths, as in row {row}, and no feature has their steps"
        )
        raise unfit_target(column.name, cause)


def _check_lists(target: Scalars, selection: Selection) -> None:
    """Refuse lists of text that would be misread. A type in `columns` settles what they are."""
    advice = "If they are sets of labels, give it the type `tags` in `columns`"
    if target.type != "tags":  # as in a dataset that an earlier release stored
        if target.text is not None and are_lists_of_text(target.text.drop_nulls()):
            raise unfit_target(target.name, f"holds lists of text. {advice}")
        return
    for name in selection.features:
        column = selection.columns[name]
        steps = column.lengths if isinstance(column, Arrays) else None
        if steps is not None and np.array_equal(steps, list_lengths(target)):
            cause = f"has a label for each step of {quote(name)}. Write each as a whole number"
            raise unfit_target(target.name, f"{cause}. {advice}")


def unfit_target(name: str, cause: str, field: str = "target") -> Problem:
    return Problem("unfit_target", f"The target {quote(name)} {cause}.", field=field, column=name)


def _unfit_loss(loss: Loss, cause: str) -> Problem:
    return Problem("unfit_loss", f"The loss {loss} {cause}.", field="training.loss")


def _task_of_loss(spec: JobSpec, selection: Selection) -> Task | None:
    if spec.training.loss is None:
        return None
    # An output for each value of the target can only mean classes, whatever the loss.
    target, units = selection.summaries[selection.targets[0]], last_units(spec.network)
    is_single = len(selection.targets) == 1 and target.type not in ("array", "keyed")
    has_one_each = is_single and units != 1 and units == target.distinct
    is_for_classes = spec.training.loss in CLASSIFICATION_LOSSES
    return "classification" if is_for_classes or has_one_each else "regression"


def _guess_task(column: Column, summary: ColumnSummary, network: Network | None) -> Task:
    if not isinstance(column, Scalars):
        return "classification" if is_binary(column.values[~column.gaps()]) else "regression"
    if column.type != "number":
        return "classification"
    distinct, units = summary.distinct or 0, last_units(network)
    if distinct < 2 or (column.numbers() % 1 > 0).any():
        return "regression"
    if units == distinct or distinct == 2:
        return "classification"
    is_few = distinct <= FEW_VALUES and len(column) - summary.missing >= 3 * distinct
    return "classification" if is_few and units != 1 else "regression"


def _agree(guesses: dict[str, Task], columns: list[Column]) -> Task:
    if len(set(guesses.values())) == 1:
        return next(iter(guesses.values()))
    for column in columns:
        if column.type in TEXT_TYPES:
            cause = "holds labels, and another holds numbers. Train one model for each kind"
            raise unfit_target(column.name, cause)
    return "regression"


def _is_close(column: Column, task: Task, selection: Selection) -> bool:
    if not isinstance(column, Scalars) or column.type != "number":
        return False
    distinct = selection.summaries[column.name].distinct or 0
    if task == "classification":
        return distinct > 2
    if np.nanmax(column.numbers()) > 1_000 and distinct > FEW_VALUES:
        return False  # no one numbers classes in thousands
    return 2 < distinct <= min(100, len(column) / 3) and not (column.numbers() % 1 > 0).any()


def _close_call(column: Column) -> Notice:
    return Notice(
        code="task_guessed",
        detail=f"{quote(column.name)} holds whole numbers with few values, which may be classes or "
        "amounts. If the job's `task` is not what you meant, give it.",
        column=column.name,
    )


def _values(column: Column) -> Values:
    keys = column.keys if isinstance(column, Keyed) else None
    if isinstance(column, Scalars) and column.type == "tags":
        keys = sorted(find_tags(column).labels, key=lambda tag: (tag.casefold(), tag))
    return Values.unscaled(ColumnSchema.of(column), keys)


def _regression(spec: JobSpec, columns: list[Column]) -> Objective:
    loss = spec.training.loss or "mse"
    if loss in CLASSIFICATION_LOSSES:
        raise _unfit_loss(loss, "is for classification, and the task is regression")
    if loss == "poisson" and (activation := last_activation(spec.network)) != "linear":
        cause = f"takes the network's output as a logarithm. Leave its last {activation} out"
        raise _unfit_loss(loss, cause)
    for column in columns:
        if column.type not in TEXT_TYPES:
            continue
        if spec.task is None:
            raise _unfit_loss(
                loss,
                f"is for numbers, and the target {quote(column.name)} holds labels. Use "
                'cross_entropy, or keep this loss with `"task": "classification"`',
            )
        raise unfit_target(column.name, "holds labels, and regression needs numbers", "task")
    return Objective("regression", loss, [_values(column) for column in columns])


def check_counts(objective: Objective, truths: list[Array], transforms: bool) -> None:
    """Refuse what the poisson loss cannot learn."""
    if objective.loss != "poisson":
        return
    if transforms:
        raise _unfit_loss("poisson", "learns a logarithm already. Leave `transform_target` out")
    for target, truth in zip(objective.targets, truths, strict=True):
        if (least := truth.min()) < 0:
            cause = f"is for counts and amounts, and {quote(target.column.name)} has {least:g}"
            raise _unfit_loss("poisson", cause)


def _classification(spec: JobSpec, columns: list[Column], selection: Selection) -> Objective:
    targets: list[Target] = [
        _classes(column, selection.summaries[column.name], spec)
        if isinstance(column, Scalars) and column.type != "tags"
        else _values(column)
        for column in columns
    ]
    shares = [
        column.values[~column.gaps()] for column in columns if not isinstance(column, Scalars)
    ]
    shares = [target_shares.reshape(len(target_shares), -1) for target_shares in shares]
    units, activation = last_units(spec.network), last_activation(spec.network)
    outputs = sum(target.outputs for target in targets)
    has_tags = any(column.type == "tags" for column in columns)
    if has_tags and (spec.training.loss == "cross_entropy" or activation.endswith("softmax")):
        raise _unfit_loss("cross_entropy", "picks one class, and a row may have several tags")
    is_one_choice = len(targets) == 1 and not has_tags and all(map(is_one_hot, shares))
    is_softmax = is_one_choice and activation != "sigmoid" and (units, outputs) != (1, 2)
    usual: Loss = "cross_entropy" if is_softmax else "binary_cross_entropy"
    # A cross-entropy would squash such outputs a second time, and never be sure of a class.
    loss = spec.training.loss or ("mse" if activation in _BOUNDED else usual)
    _check_loss(loss, targets, shares)
    is_multiclass = len(targets) == 1 and isinstance(targets[0], Classes) and outputs > 2
    if spec.training.loss == "binary_cross_entropy" and is_multiclass and units != outputs:
        cause = f"is for two classes, and {quote(columns[0].name)} has {outputs}"
        raise _unfit_loss(loss, f"{cause}. Use cross_entropy")
    is_open = units is None and activation != "softmax"
    if loss != "cross_entropy" and (is_open or (units or outputs) != outputs):
        targets = [_with_one_output(target) for target in targets]
    return Objective("classification", loss, targets)


def _check_loss(loss: Loss, targets: list[Target], shares: list[Array]) -> None:
    if loss == "poisson" or isinstance(loss, Quantile):
        raise _unfit_loss(loss, "is for regression, and the task is classification")
    if loss == "cross_entropy" and len(targets) > 1:
        raise _unfit_loss(loss, "picks one class, and there are several targets. Leave it out")
    for target_shares in shares:
        if np.nanmin(target_shares) < 0 or np.nanmax(target_shares) > 1:
            cause = "needs labels or shares from 0 to 1, and the target has other numbers"
            raise _unfit_loss(loss, f"in classification {cause}")
        if loss == "cross_entropy" and (
            target_shares.shape[1] < 2 or (abs(target_shares.sum(1) - 1) > 0.01).any()
        ):
            cause = "needs two or more outputs that sum to 1 in each row"
            raise _unfit_loss(loss, f"{cause}. Use binary_cross_entropy")


def _with_one_output(target: Target) -> Target:
    is_pair = isinstance(target, Classes) and target.outputs == 2
    return target.model_copy(update={"outputs": 1}) if is_pair else target


def _classes(column: Scalars, summary: ColumnSummary, spec: JobSpec) -> Classes:
    distinct = summary.distinct or 0
    if distinct > MAX_CLASSES or (distinct > 100 and distinct > len(column) / 2):
        cause = f"has {distinct:,} different values in {len(column):,} rows: too many for classes"
        if column.type == "number" and spec.task is None and spec.training.loss:
            raise _unfit_loss(spec.training.loss, f"does not fit: {quote(column.name)} {cause}")
        raise unfit_target(column.name, cause)
    classes, match_case = find_classes(column)
    if spec.preprocess == "none":
        classes = _as_indices(classes, last_units(spec.network))
    if len(classes) < 2:
        cause = "has only one class, so there is nothing to learn"
        raise unfit_target(column.name, f"{cause} (spellings that differ in case are one class)")
    return Classes(
        column=ColumnSchema.of(column), classes=classes, outputs=len(classes), match_case=match_case
    )


def _as_indices(classes: list[Label], units: int | None) -> list[Label]:
    """Taken as they are, whole numbers index the outputs, whether or not each one occurs."""
    if units and units <= MAX_CLASSES and all(type(c) is int and 0 <= c < units for c in classes):
        return [*range(units)]
    return classes
