"""A trained model and its JSON file, which holds all that is needed to predict and to train on."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import orjson
from pydantic import BaseModel, Field, ValidationError

from app.features.encoders import Category, Keys
from app.features.preprocessing import Preprocessing
from app.features.schema import ColumnSchema
from app.features.targets import Classes, Label, Target, Task, decode
from app.jobs.spec import Preprocess, TrainingSpec
from app.limits import Limits
from app.problems import Problem
from app.tables import ColumnType
from app.tables.columns import Array
from gpu_engine import (
    Definition,
    DefinitionError,
    Examples,
    LayerSummary,
    Model,
    ModelDocument,
    Summary,
    summarize,
)

FORMAT = "epochal-model"
VERSION = 1
_LISTED = 100


class ModelFile(Definition):
    """The stored format, described in docs/model-format.md."""

    format: Literal["epochal-model"] = "epochal-model"
    version: Literal[1] = 1
    task: Task
    preprocess: Preprocess
    preprocessing: Preprocessing
    targets: list[Target] = Field(min_length=1)
    training: TrainingSpec
    metrics: dict[str, Any]
    networks: list[ModelDocument] = Field(min_length=1, max_length=1)

    @property
    def schema_with_targets(self) -> list[ColumnSchema]:
        return self.preprocessing.columns + [target.column for target in self.targets]


class InputSummary(BaseModel):
    name: str
    type: ColumnType
    shape: list[int | None] | None = None
    levels: list[str] | None = Field(None, description="The commonest labels in training.")
    keys: list[str] | None = Field(None, description="The first keys.")


class ModelSummary(BaseModel):
    task: Task
    target: str | list[str]
    classes: list[Label] | None = Field(None, description="Of a single target that has labels.")
    inputs: list[InputSummary]
    layers: list[LayerSummary]
    parameters: int
    metrics: dict[str, Any]


@dataclass(frozen=True)
class TrainedModel:
    file: ModelFile
    network: Model

    def to_json(self) -> bytes:
        return self.file.model_dump_json().encode()

    @classmethod
    def from_json(cls, data: bytes, limits: Limits) -> Self:
        file = _parse(data)
        try:
            model = cls(file, Model.from_document(file.networks[0]))
            summary = model._summarize()
        except DefinitionError as error:
            raise _damaged(str(error), error.field) from error
        limits.check_parameters(summary.parameters)
        shapes = {name: tuple(shape) for name, shape in model.network.inputs.items()}
        if shapes != file.preprocessing.shapes:
            cause = (
                f"the preprocessing gives {file.preprocessing.shapes}, the network takes {shapes}"
            )
            raise _damaged(cause, "preprocessing")
        outputs = math.prod(size or 0 for size in summary.output_shape)
        if outputs != sum(target.outputs for target in file.targets):
            raise _damaged(f"the network's {outputs} outputs do not fit the targets", "targets")
        return model

    def _summarize(self) -> Summary:
        return summarize(self.network.network, self.network.inputs, self.network.loss)

    def predict(self, examples: Examples) -> list[Array]:
        """For each target: its classes' probabilities, or its values in its own units."""
        try:
            return decode(self.file.targets, self.network.predict(examples))
        except DefinitionError as error:  # an index outside an embedding's vocabulary
            raise Problem("out_of_range", str(error)) from error

    def describe(self) -> ModelSummary:
        file, summary = self.file, self._summarize()
        inputs = {
            column.name: InputSummary.model_validate(column.model_dump())
            for column in file.preprocessing.columns
        }
        for encoder in (e for each in file.preprocessing.inputs for e in each.encoders):
            if isinstance(encoder, Category):
                inputs[encoder.column].levels = encoder.levels[:_LISTED]
            elif isinstance(encoder, Keys):
                inputs[encoder.column].keys = encoder.keys[:_LISTED]
        first, *others = file.targets
        return ModelSummary(
            task=file.task,
            target=[target.column.name for target in file.targets] if others else first.column.name,
            classes=first.classes if isinstance(first, Classes) and not others else None,
            inputs=list(inputs.values()),
            layers=summary.layers,
            parameters=summary.parameters,
            metrics=file.metrics,
        )


def _parse(data: bytes) -> ModelFile:
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise _damaged(f"it is not complete JSON ({error})") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        detail = f'This is not an Epochal model: it does not say "format": "{FORMAT}".'
        raise Problem("foreign_model", detail, field="format")
    version = document.get("version")
    if type(version) is not int:
        raise _damaged("it has no version number", "version")
    if version > VERSION:
        raise Problem(
            "newer_model",
            f"The model's format is version {version}, and this release of Epochal reads up to "
            f"version {VERSION}. Upgrade to use it.",
            field="version",
        )
    try:
        return ModelFile.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise _damaged(f"{field}: {first['msg']}", field) from error


def _damaged(cause: str, field: str | None = None) -> Problem:
    return Problem("damaged_model", f"The model file is damaged: {cause.rstrip('.')}.", field=field)
