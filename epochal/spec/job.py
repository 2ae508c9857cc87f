"""A job: the body of POST /jobs, and the keywords of `epochal.fit`. Planning fills in the rest."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    SerializerFunctionWrapHandler,
    Strict,
    field_validator,
    model_serializer,
    model_validator,
)

from epochal.features.metrics import Metric
from epochal.features.targets import Label, Task
from epochal.problems import Problem
from epochal.spec.brainjs import BrainjsOptions
from epochal.spec.metadata import Metadata
from epochal.spec.threshold import Threshold
from epochal.tables import ColumnType
from gpu_engine import Loss, Network, Training

MAX_MEMBERS = 32
MAX_FOLDS = 100
MAX_DATASETS = 1000

Preprocess = Literal["auto", "none"]
Share = Annotated[float, Strict(), Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0, le=1e9)]


class TrainingSpec(Training):
    """The engine's options, and those that concern the rows. Each may be left out."""

    loss: Loss | None = Field(None, description="Default: from the target.")
    validation: Share | str | None = Field(
        None, description="The share of rows to hold out (0: none), or a dataset's id."
    )
    split_by: str | None = Field(
        None, description="A column whose groups are kept whole, or whose latest dates validate."
    )
    split_as: Literal["time", "groups"] | None = Field(
        None,
        description="How to read `split_by`. Default: time for dates, and numbers like `year`.",
    )
    refit: bool = Field(
        False, description="Then train on the held-out rows too. Default: if they are the latest."
    )
    extra_splits: bool = Field(
        True, description="Also measure on later rows and new groups, where the table has them."
    )
    split_seed: int | None = Field(
        None,
        ge=0,
        lt=2**32,
        exclude_if=lambda seed: seed is None,
        description="Decides the held-out rows in place of `seed`. All members then share them.",
    )
    class_weight: Literal["balanced"] | dict[str, Weight] | None = Field(
        None, description="`balanced`, or each class's weight in the loss (default 1)."
    )
    members: int = Field(
        1, ge=1, le=MAX_MEMBERS, description="How many networks to train and average."
    )
    label_smoothing: Share = Field(
        0, description="The share of each label spread over all classes."
    )
    calibrate: bool = Field(False, description="Fit probabilities to the validation rows.")
    transform_target: bool = Field(
        False, description="Learn a skewed target's logarithm or square root, if that fits better."
    )
    drop_outliers: bool = Field(False, description="Leave out the few rows with a wild target.")

    def given_or(self, option: str, default: bool) -> bool:
        """For a switch whose default depends on the job."""
        return bool(getattr(self, option)) if option in self.model_fields_set else default

    @field_validator("loss", mode="before")
    @classmethod
    def _quantile_has_level(cls, given: Any) -> Any:
        if given == "quantile":
            raise ValueError('Give its level, as in {"type": "quantile", "level": 0.9}')
        return given

    @model_validator(mode="before")
    @classmethod
    def _null_is_left_out(cls, given: Any) -> Any:
        """Except where null has a meaning of its own, as in `patience`."""
        if not isinstance(given, dict):
            return given
        defaulted = {name for name, field in cls.model_fields.items() if field.default is not None}
        return {k: value for k, value in given.items() if value is not None or k not in defaulted}


class ForecastSpec(BaseModel, frozen=True, extra="forbid"):
    time: str = Field(description="The column of dates or step numbers.")
    horizon: int = Field(ge=1, le=10_000, description="How many steps to forecast.")
    series: str | None = Field(None, description="The column that tells several series apart.")
    season: int | None = Field(
        None, ge=1, le=10_000, description="Steps in a season (1: none). Default: from the data."
    )
    known: list[str] = Field([], max_length=64, description="Columns whose future is known.")
    missing: Literal["interpolate", "zero", "closed"] | None = Field(
        None, description="What a step without a row means. Default: from the data."
    )


class PromotionSpec(BaseModel, frozen=True, extra="forbid"):
    """The conditions on which a new version takes over from the serving one."""

    dataset: str | None = Field(
        None, description="Serve it only if it scores better on this dataset, new to both."
    )
    metric: Metric | None = Field(None, description="What decides. Default: `auc` or `rmse`.")
    force: bool = Field(False, description="Allow other columns than the serving version has.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.metric and self.dataset is None:
            detail = "`metric` needs a `dataset` on which to score both versions."
            raise Problem("conflicting_fields", detail, field="promote.metric")
        return self


class JobSpec(BaseModel, frozen=True, extra="forbid"):
    name: str | None = Field(None, description="The model's name.")
    dataset: str | Annotated[list[str], Field(min_length=1, max_length=MAX_DATASETS)] | None = (
        Field(
            None, description="An uploaded dataset's id, or several, which are read as one table."
        )
    )
    data: list[Any] | None = Field(None, description="The rows, in place of `dataset`.")
    target: str | Annotated[list[str], Field(min_length=1)] | None = Field(
        None, description="The column or columns to predict. Default: `output`."
    )
    task: Task | None = Field(None, description="Default: from the loss, else from the target.")
    weight: str | None = Field(None, description="A column that says how much each row counts.")
    positive: Label | None = Field(
        None, description="Of two classes, the one that matters. Default: the rarer."
    )
    threshold: Threshold | None = Field(
        None, description="The probability above which the answer is `positive`, or an aim for it."
    )
    features: list[str] | None = Field(
        None, description="The columns to learn from. Default: all that can be used."
    )
    ignore: list[str] = Field([], description="Columns to leave out.")
    columns: dict[str, ColumnType] = Field({}, description="Types, where the guess is wrong.")
    preprocess: Preprocess = Field("auto", description="`none` leaves numbers as they are.")
    bins: int | None = Field(
        None, ge=0, le=256, description="Also encode each number in so many bins (0: none)."
    )
    network: Network | None = Field(None, description="Default: chosen from the data.")
    training: TrainingSpec = Field(default_factory=TrainingSpec)
    brainjs: BrainjsOptions | None = Field(
        None, description="Train as brain.js does, in place of `network` and `training`."
    )
    forecast: ForecastSpec | None = Field(None, description="Learn to continue the target.")
    folds: int | None = Field(
        None, ge=2, le=MAX_FOLDS, description="Also cross-validate, in so many folds."
    )
    from_model: str | None = Field(None, description="A model to go on training.")
    promote: bool | PromotionSpec = Field(
        False,
        description="Serve this version even if the name has another. With a `dataset`: only if it "
        "scores better there.",
    )
    device: Literal["auto", "cpu", "cuda"] = "auto"
    metadata: Metadata = None

    @property
    def dataset_ids(self) -> list[str]:
        return listed_ids(self.dataset)

    @property
    def defines_training(self) -> bool:
        return self.network is not None or bool(self.training.model_fields_set)

    @property
    def unused_fields(self) -> tuple[str, ...]:
        """Planning derives a network and training from `brainjs`, but a request has only one."""
        return ("network", "training") if self.brainjs else ("brainjs",)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        check_one_source(self.dataset, self.data)
        if len(set(self.dataset_ids)) < len(self.dataset_ids):
            detail = "`dataset` lists an id twice. Its rows would be both learnt and held out."
            raise Problem("conflicting_fields", detail, field="dataset")
        if self.brainjs and self.defines_training:
            field = "training" if self.network is None else "network"
            detail = f"`brainjs` takes the place of `{field}`. It has a `seed` of its own."
            raise Problem("conflicting_fields", detail, field=field)
        if self.brainjs and "preprocess" in self.model_fields_set and self.preprocess == "auto":
            detail = "A `brainjs` job takes its numbers unscaled. Leave `preprocess` out."
            raise Problem("conflicting_fields", detail, field="preprocess")
        if self.bins and (self.brainjs or self.preprocess == "none"):
            detail = "This job takes its numbers as they are, so it can have no `bins`."
            raise Problem("conflicting_fields", detail, field="bins")
        if self.forecast:
            self.refuse_table_fields("A forecast")
        if self.folds and (cause := self._why_no_folds()):
            raise Problem("conflicting_fields", f"{cause}. Leave `folds` out.", field="folds")
        return self

    def refuse_table_fields(self, kind: str) -> None:
        """For a kind of job in which rows have no weights and no classes."""
        for field in ("weight", "positive", "threshold"):
            if getattr(self, field) is not None:
                raise Problem("conflicting_fields", f"{kind} takes no `{field}`.", field=field)

    def _why_no_folds(self) -> str | None:
        if self.forecast:
            return "A forecast is tested on the end of each series, never on rows from its past"
        if self.from_model is not None:
            return "The model in `from_model` may have learnt the rows that a fold tests"
        if self.training.validation in self.dataset_ids:
            return "`training.validation` is the job's own dataset, so it holds each fold's rows"
        return None

    @model_serializer(mode="wrap")
    def _as_request(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {k: value for k, value in serialize(self).items() if k not in self.unused_fields}


def listed_ids(dataset: str | list[str] | None) -> list[str]:
    return [dataset] if isinstance(dataset, str) else dataset or []


def check_one_source(dataset: str | list[str] | None, data: list[Any] | None) -> None:
    if dataset is None and data is None:
        detail = "Give `dataset`, an uploaded dataset's id, or the rows themselves as `data`."
        raise Problem("missing_data", detail, field="dataset")
    if dataset is not None and data is not None:
        raise Problem("conflicting_fields", "Give `dataset` or `data`, not both.", field="data")
