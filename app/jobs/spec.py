"""The body of POST /jobs. Planning fills in whatever it leaves out."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, Strict, model_validator

from app.features.targets import Task
from app.problems import Problem
from app.tables import ColumnType
from gpu_engine import Loss, Network, Training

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
    class_weight: Literal["balanced"] | dict[str, Weight] | None = Field(
        None, description="`balanced`, or each class's weight in the loss (default 1)."
    )


class JobSpec(BaseModel, frozen=True, extra="forbid"):
    name: str | None = Field(None, description="The model's name.")
    dataset: str | None = Field(None, description="An uploaded dataset's id.")
    data: list[Any] | None = Field(None, description="The rows, in place of `dataset`.")
    target: str | Annotated[list[str], Field(min_length=1)] | None = Field(
        None, description="The column or columns to predict. Default: `output`."
    )
    task: Task | None = Field(None, description="Default: from the loss, else from the target.")
    features: list[str] | None = Field(
        None, description="The columns to learn from. Default: all that can be used."
    )
    ignore: list[str] = Field([], description="Columns to leave out.")
    columns: dict[str, ColumnType] = Field({}, description="Types, where the guess is wrong.")
    preprocess: Preprocess = Field("auto", description="`none` leaves numbers as they are.")
    network: Network | None = Field(None, description="Default: chosen from the data.")
    training: TrainingSpec = Field(default_factory=TrainingSpec)
    from_model: str | None = Field(None, description="A model to go on training.")
    promote: bool = Field(False, description="Serve this version even if the name has another.")
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.dataset is None and self.data is None:
            detail = "Give `dataset`, an uploaded dataset's id, or the rows themselves as `data`."
            raise Problem("missing_data", detail, field="dataset")
        if self.dataset is not None and self.data is not None:
            raise Problem("conflicting_fields", "Give `dataset` or `data`, not both.", field="data")
        return self
