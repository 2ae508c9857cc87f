"""`refit`: once a model has been measured on held-out rows, the served one trains on all rows."""

from dataclasses import replace

from epochal.features.targets import Classes
from epochal.planning.plan import Plan
from epochal.planning.recipe import FEWEST_ROWS_TO_VALIDATE, VALIDATION_SHARE
from epochal.spec.job import JobSpec
from epochal.training.fitting import Fitted


def needs_refit(plan: Plan) -> bool:
    holds_out = plan.split.validation is not None or plan.forecaster is not None
    return plan.spec.training.refit and holds_out


def refit_spec(plan: Plan, measured: Fitted) -> JobSpec:
    """An ensemble's members each hold out other rows. One network stops at its best epoch."""
    training, metrics = plan.spec.training, measured.metrics
    options: dict[str, object] = {
        "split_by": None,
        "split_as": None,
        "split_seed": None,
        "refit": False,
    }
    if training.members > 1 and metrics["training_rows"] >= FEWEST_ROWS_TO_VALIDATE:
        options["validation"] = VALIDATION_SHARE
    else:
        epochs = max(1, metrics["best_epoch"]) if training.members == 1 else training.epochs
        options |= {"validation": 0.0, "epochs": epochs, "patience": None}
    update: dict[str, object] = {"training": training.model_copy(update=options), "folds": None}
    if isinstance(target := measured.model.file.targets[0], Classes) and target.threshold:
        update |= {"threshold": target.threshold, "positive": target.positive_label}
    return plan.spec.model_copy(update=update)


def as_served(refitted: Fitted, measured: Fitted) -> Fitted:
    """The refitted weights, with the options and metrics of the run that was measured."""
    targets = refitted.model.file.targets
    if not refitted.metrics["validation_rows"]:  # so it could not be calibrated
        pairs = zip(measured.model.file.targets, targets, strict=True)
        targets = [first if isinstance(first, Classes) else second for first, second in pairs]
    model = refitted.model.with_fields(
        targets=targets,
        training=measured.model.file.training,
        conformal=measured.model.file.conformal,  # later rows show the errors to expect
        threshold=measured.model.file.threshold,
        metrics=measured.metrics | {"training_rows": refitted.metrics["training_rows"]},
    )
    return replace(measured, model=model)
