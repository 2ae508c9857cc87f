"""A job's `positive` class and `threshold`, checked against its target and its held-out rows."""

from dataclasses import replace

from epochal.features.targets import Classes
from epochal.planning.job_rows import JobRows
from epochal.planning.objective import Objective
from epochal.planning.plan import Plan
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from epochal.spec.threshold import ThresholdAim
from epochal.tables.spelling import quote, suggest
from epochal.tables.values import as_text


def with_positive(spec: JobSpec, objective: Objective) -> Objective:
    if spec.threshold is None and spec.positive is None:
        return objective
    target, *others = objective.targets
    if others or not isinstance(target, Classes) or len(target.classes) != 2:
        field = "positive" if spec.threshold is None else "threshold"
        found = f"has {len(target.names)}" if isinstance(target, Classes) else "has no labels"
        cause = "there are several" if others else f"{quote(target.column.name)} {found}"
        detail = f"`{field}` is for one target with two classes, and {cause}."
        raise Problem("conflicting_fields", detail, field=field)
    if spec.positive is None:
        return objective
    name = as_text(spec.positive)
    if (place := target.index.find(name)) < 0:
        detail = f"The target has no class {quote(name)}. {suggest(name, target.names)}"
        raise Problem("unknown_class", detail, field="positive")
    return replace(objective, targets=[target.model_copy(update={"positive": place})])


def check_threshold(plan: Plan, rows: JobRows) -> None:
    """An aim is met on held-out rows, so these must exist and have both classes."""
    if not isinstance(plan.spec.threshold, ThresholdAim):
        return
    scored = rows.scored(plan.objective.outputs)
    if scored is None:
        cause = "this job holds none out"
    elif not plan.is_measured:
        cause = "the model in `from_model` may have trained on them"
    elif len(set((rows.validation or rows.training).where(scored).truths[0].tolist())) < 2:
        cause = "these have only one class"
    else:
        return
    detail = (
        f"`threshold` is fitted on held-out rows, and {cause}. Change `training.validation`, or "
        "give the threshold as a probability."
    )
    raise Problem("conflicting_fields", detail, field="threshold")
