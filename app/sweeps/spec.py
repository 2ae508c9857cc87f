"""The body of POST /sweeps, and the job that a point of its space stands for."""

import copy
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, Field, Strict, model_validator

from epochal.features import metrics
from epochal.problems import Problem
from epochal.spec.job import JobSpec

MAX_TRIALS, MAX_FIELDS, MAX_CHOICES = 1000, 50, 100

# These decide what a trial is measured on, or what becomes of the best one.
FIXED = (
    *("dataset", "data", "target", "task", "folds", "from_model", "name", "promote", "metadata"),
    *(
        "training.validation",
        "training.split_by",
        "training.split_as",
        "training.split_seed",
        "training.drop_outliers",
    ),
    *("weight", "positive", "training.loss.level"),  # which decide what a metric means
    *("forecast.time", "forecast.horizon", "forecast.series", "forecast.missing"),
)

Metric = Literal[metrics.Metric, "error"]
MAXIMIZED = tuple(name for name in get_args(metrics.Metric) if name not in metrics.LOWER_IS_BETTER)

# A float holds every whole number in this range exactly.
Bound = Annotated[float, Strict(), Field(ge=-1e15, le=1e15)]
# For each swept field, where a trial lies: an index into its choices or steps, or else its value.
Point = dict[str, float]


class Range(BaseModel, frozen=True, extra="forbid"):
    low: Bound
    high: Bound = Field(description="Included, as `low` is.")
    log: bool = Field(False, description="Spread trials evenly over the logarithm.")
    step: Annotated[Bound, Field(ge=1e-15)] | None = Field(
        None, description="Take only `low` plus multiples of this."
    )
    type: Literal["int", "float"] | None = Field(None, description="Default: as the field's.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` is above `high`")
        if self.log and self.low <= 0:
            raise ValueError("With `log`, `low` must be above 0")
        if self.log and self.step:
            raise ValueError("Give `log` or `step`, not both")
        if self.step and (self.high - self.low) / self.step > 1e15:
            raise ValueError("`step` is too small for this range. Leave it out")
        if self.type == "int" and (self.low % 1 or self.high % 1 or (self.step or 0) % 1):
            raise ValueError("For whole numbers, `low`, `high` and `step` must be whole")
        return self


Dimension = Annotated[list[Any], Field(min_length=1, max_length=MAX_CHOICES)] | Range
Space = Annotated[dict[str, Dimension], Field(min_length=1, max_length=MAX_FIELDS)]


class SweepOptions(BaseModel, frozen=True, extra="forbid"):
    space: Space = Field(
        description="For each field of the job, as a dotted path: a list of choices, or a range."
    )
    trials: int = Field(20, ge=1, le=MAX_TRIALS, description="Fewer if the space has fewer points.")
    metric: Metric | None = Field(None, description="Default: `log_loss` or `rmse`.")
    prune: bool = Field(True, description="Stop trials that are far behind.")
    seed: int = Field(0, ge=0, lt=2**31, description="Decides which points are proposed.")


class SweepRequest(SweepOptions):
    job: JobSpec = Field(description="The job that each trial varies.")


class SweepSpec(SweepOptions):
    """A request with every default resolved."""

    job: dict[str, Any]
    metric: Metric

    @property
    def direction(self) -> Literal["minimize", "maximize"]:
        return "maximize" if self.metric in MAXIMIZED else "minimize"

    def params(self, point: Point) -> dict[str, Any]:
        return {path: _value(self.space[path], position) for path, position in point.items()}


def positions(dimension: Dimension) -> range | None:
    """All that a point can have in this dimension, or None if those are beyond counting."""
    if isinstance(dimension, list):
        return range(len(dimension))
    if dimension.step:
        span = _exact(dimension.high) - _exact(dimension.low)
        return range(int(span // _exact(dimension.step)) + 1)
    if dimension.type == "int":
        return range(int(dimension.low), int(dimension.high) + 1)
    return None


def _value(dimension: Dimension, position: float) -> Any:
    if isinstance(dimension, list):
        return dimension[int(position)]
    if dimension.step:
        position = float(_exact(dimension.low) + int(position) * _exact(dimension.step))
    return int(position) if dimension.type == "int" else position


def _exact(number: float) -> Decimal:
    """The number as it was written, so that three steps of 0.1 make 0.3."""
    return Decimal(repr(number))


def trial_of(job: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """A trial's request. A choice of a whole object, such as `training`, keeps what all share."""
    return with_params(with_params(job, params), fixed_in(job))


def fixed_in(job: dict[str, Any]) -> dict[str, Any]:
    return {path: value for path in FIXED if (value := value_at(job, path)) is not None}


def with_params(job: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """A copy of the request with these fields set. Objects that it leaves out are made."""
    job = copy.deepcopy(job)
    for path, value in params.items():
        steps = path.split(".")
        holder: Any = job
        for depth, step in enumerate(steps):
            key = _key(holder, step, ".".join(steps[:depth]), path)
            if depth == len(steps) - 1:
                holder[key] = copy.deepcopy(value)
            elif isinstance(holder, dict) and holder.get(key) is None:
                holder[key] = {}
            holder = holder[key]
    return job


def _key(holder: Any, step: str, held_at: str, path: str) -> str | int:
    if isinstance(holder, list):
        indexes = {str(index): index for index in range(-len(holder), len(holder))}
        if step in indexes:
            return indexes[step]
        cause = f"is a list of {len(holder)}, counted from 0, and has no item {step!r}"
    elif not isinstance(holder, dict):
        cause = f"is {holder!r}, and has no fields"
    elif not holder and step.lstrip("-").isdigit() and held_at != "training.class_weight":
        cause = "is not in `job`. Write it out there"
    else:
        return step
    raise Problem("unknown_field", f"In {path!r}: `{held_at}` {cause}.", field=f"space.{path}")


def value_at(document: Any, path: str) -> Any:
    """What a request has at this path, or None."""
    for step in path.split("."):
        if isinstance(document, list):
            document = document[int(step)]
        else:
            document = document.get(step) if isinstance(document, dict) else None
    return document
