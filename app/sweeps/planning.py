"""From a sweep's request to one whose trials can be compared, with every knowable fault refused."""

import math
from collections.abc import Iterable
from itertools import islice, permutations, product
from typing import Any

from epochal.app.sweeps.spec import (
    FIXED,
    Dimension,
    Metric,
    Range,
    SweepRequest,
    SweepSpec,
    fixed_in,
    positions,
    trial_of,
    value_at,
    with_params,
)
from epochal.planning.plan import Plan
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec
from epochal.spec.validation import validate

# Other fields' defaults follow from these, as they do from any `type`.
_STEERING = (
    *("features", "ignore", "columns", "preprocess", "brainjs", "forecast"),
    *("network.layers", "network.inputs", "training.loss"),
)
# With any of these, two training errors are not in the same units.
_SCALING_THE_ERROR = (
    "preprocess",
    "training.loss",
    "training.label_smoothing",
    "training.class_weight",
    "training.transform_target",
)
_MOST_CONTEXTS = 16


def plan_sweep(request: SweepRequest, plan: Plan) -> tuple[SweepSpec, list[Notice]]:
    """`plan` is that of the sweep's job as it stands."""
    _check_paths(request.space, plan.spec)
    job = _common_job(request, plan.spec)
    space = {path: _checked(path, request.space, job) for path in request.space}
    counts = [positions(dimension) for dimension in space.values()]
    size = math.prod(request.trials if grid is None else len(grid) for grid in counts)
    warnings = list(plan.warnings)
    decided = {
        "job": job,
        "space": space,
        "trials": min(request.trials, size),
        "metric": _metric(request, plan, warnings),
        "prune": request.prune and not plan.spec.folds,
    }
    return SweepSpec(**dict(request) | decided), warnings


def _is_within(path: str, other: str) -> bool:
    return f"{path}.".startswith(f"{other}.")


def _sweeps_any(paths: Iterable[str], fields: Iterable[str]) -> bool:
    """Whether one of the paths sets the whole of one of these fields."""
    return any(_is_within(field, path) for path in paths for field in fields)


def _check_paths(space: dict[str, Dimension], job: JobSpec) -> None:
    def refuse(path: str, detail: str) -> Problem:
        return Problem("conflicting_fields", detail, field=f"space.{path}")

    for path in space:
        if (root := path.partition(".")[0]) in job.unused_fields:
            kind = "no" if root == "brainjs" else "a"
            raise refuse(path, f"This is {kind} `brainjs` job, so it has no `{root}` to sweep.")
    for path, other in permutations(space, 2):
        if _is_within(path, other):
            detail = (
                f"{path!r} lies within {other!r}, which is swept too. Sweep its `type` instead."
            )
            raise refuse(path, detail)
    for (path, dimension), fixed in product(space.items(), FIXED):
        choices = dimension if isinstance(dimension, list) else []
        inner = fixed.removeprefix(f"{path}.")
        is_chosen = inner != fixed and any(isinstance(c, dict) and inner in c for c in choices)
        if _is_within(path, fixed) or is_chosen:
            raise refuse(
                path, f"All trials share `{fixed}`, so it cannot be swept. Put it in `job`."
            )


def _common_job(request: SweepRequest, planned: JobSpec) -> dict[str, Any]:
    """The request that each trial changes. It is resolved as far as the space allows."""
    paths = list(request.space)
    resolved = planned.model_dump(mode="json")
    steers = _sweeps_any(paths, _STEERING) or any(
        path.endswith(".type") or path.startswith(("features.", "ignore.", "columns."))
        for path in paths
    )
    job = resolved
    if steers:
        job = request.job.model_dump(mode="json", exclude_unset=True, exclude={"data"})
        job = with_params(job, fixed_in(resolved))
    may_move_rows = steers or _sweeps_any(paths, ["training.seed", "training.members"])
    if may_move_rows and "training" in resolved and planned.training.split_seed is None:
        job = with_params(job, {"training.split_seed": planned.training.seed})
    return job


def _checked(path: str, space: dict[str, Dimension], job: dict[str, Any]) -> Dimension:
    """The dimension without repeats and with its type, if its field takes each of its values."""
    dimension = space[path]
    # Whether a field exists can depend on a `type` that is swept too.
    types = {
        other: choices
        for other, choices in space.items()
        if other.endswith(".type") and other != path and isinstance(choices, list)
    }
    chosen_types = islice(product(*types.values()), _MOST_CONTEXTS)
    contexts = [dict(zip(types, chosen, strict=True)) for chosen in chosen_types]
    if isinstance(dimension, list):
        for choice in dimension:
            _as_read(path, choice, job, contexts)
        return [choice for at, choice in enumerate(dimension) if choice not in dimension[:at]]
    ends = [int(end) if end.is_integer() else end for end in (dimension.low, dimension.high)]
    is_whole = {type(_as_read(path, end, job, contexts)) for end in ends} == {int}
    range_fields = dict(dimension) | {"type": "int" if is_whole else dimension.type or "float"}
    try:
        typed = validate(Range, range_fields)
    except Problem as problem:
        raise Problem(problem.code, f"{path}: {problem.detail}", field=f"space.{path}") from None
    return [ends[0]] if typed.low == typed.high else typed


def _as_read(path: str, value: Any, job: dict[str, Any], contexts: list[dict[str, Any]]) -> Any:
    """The value as the job's field reads it. A clash with other fields is left to the trial."""
    refusals = []
    for context in contexts:
        request = trial_of(job, context | {path: value})
        try:
            return value_at(validate(JobSpec, request).model_dump(), path)
        except Problem as problem:
            if problem.code == "conflicting_fields":
                return value
            refusals.append(problem)
    first = refusals[0]
    detail = first.detail if first.code == "unknown_field" else f"With {value!r}: {first.detail}"
    raise Problem(first.code, detail, field=f"space.{path}")


def _metric(request: SweepRequest, plan: Plan, warnings: list[Notice]) -> Metric:
    known: tuple[Metric, ...] = plan.metric_names
    if not plan.is_measured:
        cause = next(each.detail for each in plan.warnings if each.code == "no_unseen_rows")
        detail = f"The trials could not be ranked. {cause}"
        raise Problem("conflicting_fields", detail, field="job.from_model")
    if not (plan.spec.training.validation or plan.spec.folds):
        known = ("error",)
        advice = "Give the job `folds`"
        if "training" not in plan.spec.unused_fields:
            advice += " or a `validation` share"
        if _sweeps_any(request.space, _SCALING_THE_ERROR):
            detail = (
                "The job holds no rows out, and this space changes the units of its training "
                f"error, so its trials cannot be compared. {advice}."
            )
            raise Problem("conflicting_fields", detail, field="space")
        detail = (
            "The job holds no rows out, so trials are ranked by their training error, which "
            f"rewards learning the rows by heart. {advice}."
        )
        warnings.append(Notice(code="ranked_by_training_error", detail=detail))
    if request.metric not in (None, *known):
        detail = f"This job is not measured by {request.metric}. It has: {', '.join(known)}."
        raise Problem("conflicting_fields", detail, field="metric")
    return request.metric or known[0]
