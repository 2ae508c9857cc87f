"""`later_rows` and `new_groups`: one more network, scored on rows unlike those that it learnt."""

from dataclasses import replace
from typing import Any

import numpy as np

from epochal.features import metrics
from epochal.model.document import TrainedModel
from epochal.planning.extra_splits import extra_epochs
from epochal.planning.job_rows import JobRows
from epochal.planning.plan import Plan
from epochal.problems import Notice
from epochal.spec.job import JobSpec
from epochal.tables.spelling import quote
from epochal.training.fitting import Fitted

_VALIDATION_SHARE = 0.1
_CLEARLY_WORSE, _STANDARD_ERRORS = 1.15, 2  # in mean squared error or log loss
_NOTICEABLE = 0.05  # of a guess's log loss
_ROWS = {"later_rows": "the latest rows by {}", "new_groups": "a {} that it has not seen"}


def extra_spec(plan: Plan) -> JobSpec:
    training, epochs = plan.spec.training, extra_epochs(plan, len(plan.extra_splits))
    share = epochs / (training.epochs * training.members)
    options = {
        "members": 1,
        "epochs": epochs,
        "validation": _VALIDATION_SHARE,
        "timeout_s": training.timeout_s and training.timeout_s * share,
    }
    return plan.spec.model_copy(
        update={"training": training.model_copy(update=options), "folds": None}
    )


def with_extra_metrics(
    fitted: Fitted, name: str, column: str, model: TrainedModel, rows: JobRows
) -> Fitted:
    """Add `model`'s metrics on its test rows. If they are clearly worse, they are the headline."""
    assert rows.test is not None
    decoded = model.predict(rows.test.inputs(model.file.preprocessing))
    scores = metrics.json_safe(rows.score(model.file, rows.test, decoded))
    found: dict[str, Any] = fitted.metrics | {
        name: scores | {"column": column, "test_rows": len(rows.test)}
    }
    usual = _loss(fitted.metrics)
    if model.file.training.epochs < fitted.model.file.training.epochs:
        usual = max(usual, _loss(model.file.metrics))  # a shorter run is worse on any rows
    losses = np.mean(list(map(metrics.row_losses, rows.test.truths, decoded, strict=True)), axis=0)
    noise = _STANDARD_ERRORS * losses.std() / np.sqrt(len(losses)) / max(losses.mean(), 1e-30)
    # Near a log loss of 0, a few unsure answers multiply it and yet matter to no one.
    margin = _NOTICEABLE * (fitted.metrics["baseline"].get("log_loss") or 0)
    if not usual + margin < _loss(scores) or usual > _loss(scores) * min(
        1 / _CLEARLY_WORSE, 1 - noise
    ):
        return fitted.with_metrics(found)
    if "headline" not in found or _loss(found[found["headline"]]) < _loss(scores):
        found["headline"] = name
    figure = metrics.loss_name(scores)
    detail = (
        f"For {_ROWS[name].format(quote(column))}, the model's {figure} is {scores[figure]:.4g}, "
        f"against {found[figure]:.4g} for rows held out at random. If that is what it will be "
        f"asked about, go by `metrics.{name}`."
    )
    warning = Notice(code="random_split_flatters", detail=detail, column=column)
    return replace(fitted.with_metrics(found), warnings=[warning, *fitted.warnings])


def _loss(scores: dict[str, Any]) -> float:
    name = metrics.loss_name(scores)
    return float(scores[name] or 0) ** (2 if name == "rmse" else 1)
