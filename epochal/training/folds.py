"""Training a fold, or a job whose folds have run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from epochal.app.jobs.inputs import Inputs
from epochal.features import metrics
from epochal.kinds.brainjs import scoring
from epochal.model.document import TrainedModel
from epochal.planning.planner import Plan, prepare
from epochal.training.fitting import Fitted

_FROM_TRAINING = ("error", "epochs", "iterations", "training_rows")


def fit_fold(loaded: Inputs, fold: int, fit: Callable[[Plan], Fitted]) -> Fitted:
    """Its metrics are those on its test rows."""
    plan = prepare(*loaded, fold)
    fitted = fit(plan)
    figures = {name: fitted.metrics[name] for name in _FROM_TRAINING if name in fitted.metrics}
    return replace(fitted, metrics=metrics.json_safe(figures | _test(fitted.model, plan)))


def fit_after_folds(loaded: Inputs, folds: dict[str, Any], fit: Callable[[Plan], Fitted]) -> Fitted:
    """Train on all rows or, as brain.js does, keep the best fold's network by training it again."""
    fitted = fit(prepare(*loaded, folds.get("best_fold")))
    figures = fitted.metrics | {"folds": folds}
    file = fitted.model.file.model_copy(update={"metrics": figures})
    return replace(fitted, model=replace(fitted.model, file=file), metrics=figures)


def _test(model: TrainedModel, plan: Plan) -> dict[str, Any]:
    file, rows = model.file, plan.test_rows
    assert rows is not None
    examples = rows.inputs(file.preprocessing)
    seen, decoded = plan.training_rows.truths, model.predict(examples)
    figures = metrics.report(file.task, file.targets, seen, rows.truths, decoded)
    figures["test_rows"] = len(rows)
    if file.brainjs:
        (inputs,) = examples.inputs.values()
        targets = rows.outputs(plan.objective, (plan.objective.outputs,))
        outputs = model.network.predict(examples)
        score = scoring.score(inputs, targets, outputs, file.brainjs.binaryThresh)
        test = score.model_dump(exclude_unset=True, exclude={"misclasses"})
        figures["test"] = test | {"misclassified": len(score.misclasses or [])}
        figures["test_error"] = score.error
    return figures
