"""A trained model and its JSON file, which holds all that is needed to predict and to train on."""

import math
from codecs import BOM_UTF8
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
import orjson
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from epochal.features import steps
from epochal.features.background import ALL_MISSING, Background
from epochal.features.conformal import Conformal
from epochal.features.encoders import Category, Keys
from epochal.features.fingerprints import LearntRows
from epochal.features.preprocessing import Preprocessing
from epochal.features.profile import Profile
from epochal.features.schema import ColumnSchema
from epochal.features.targets import Classes, Label, Target, Task, decode
from epochal.limits import Limits
from epochal.model import foreign
from epochal.problems import Notice, Problem
from epochal.series.first_method import AnyForecaster
from epochal.series.forecaster import Forecaster
from epochal.series.history import History
from epochal.spec.brainjs import BrainjsOptions
from epochal.spec.job import MAX_MEMBERS, Preprocess, TrainingSpec
from epochal.spec.metadata import Metadata
from epochal.spec.threshold import Threshold
from epochal.tables import ColumnType
from epochal.tables.columns import Array
from epochal.tables.spelling import quote
from gpu_engine import (
    OMIT_IF_NONE,
    Definition,
    DefinitionError,
    Examples,
    LayerSummary,
    Model,
    ModelDocument,
    Summary,
    ensemble_mean,
    summarize,
)

FORMAT = "epochal-model"
VERSION = 2
_LISTED = 100


class ModelFile(Definition):
    """The stored format, described in docs/model-format.md."""

    format: Literal["epochal-model"] = "epochal-model"
    version: Literal[1, 2] = 2
    task: Task
    preprocess: Preprocess
    bins: NonNegativeInt = 0
    preprocessing: Preprocessing
    targets: list[Target] = Field(min_length=1)
    per_step: str | None = None
    forecaster: AnyForecaster | None = None
    history: Annotated[History | None, OMIT_IF_NONE] = None
    training: TrainingSpec
    weight: Annotated[str | None, OMIT_IF_NONE] = Field(None, description="As in its job.")
    threshold: Annotated[Threshold | None, OMIT_IF_NONE] = Field(None, description="As in its job.")
    brainjs: BrainjsOptions | None = None
    metrics: dict[str, Any]
    warnings: list[Notice] = Field([], description="From reading its data, and from training.")
    learnt_rows: LearntRows | None = None
    id_columns: list[str] = Field([], description="Those that training left out as ids.")
    profile: Profile | None = None
    metadata: Metadata = None
    conformal: Annotated[Conformal | None, OMIT_IF_NONE] = Field(None, description="For intervals.")
    background: Annotated[Background | None, OMIT_IF_NONE] = Field(None, description="For reasons.")
    networks: list[ModelDocument] = Field(min_length=1, max_length=MAX_MEMBERS)

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.preprocessing.columns]

    @property
    def input_schema(self) -> list[ColumnSchema]:
        """The columns of a row to predict for."""
        return self.forecaster.columns if self.forecaster else self.preprocessing.columns

    def inputs_among(self, names: Collection[str]) -> list[ColumnSchema]:
        """`input_schema`, without the optional columns that data with these names lacks."""
        return self.forecaster.columns_among(names) if self.forecaster else self.input_schema

    def schema_with_targets(self, names: Collection[str] = ()) -> list[ColumnSchema]:
        """Optional columns are in it if they are among `names`."""
        if self.forecaster:
            return self.inputs_among(names)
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
    positive: Label | None = Field(None, description="Of two classes, the one that matters.")
    threshold: float | None = Field(None, description="Above it, the answer is `positive`.")
    forecaster: AnyForecaster | None = Field(None, description="Of a forecast model.")
    inputs: list[InputSummary]
    layers: list[LayerSummary]
    parameters: int = Field(description="Of each member.")
    members: int = Field(1, description="How many such networks are averaged.")
    metrics: dict[str, Any]
    warnings: list[Notice] = Field([], description="From reading its data, and from training.")
    metadata: Metadata = None


@dataclass(frozen=True)
class TrainedModel:
    file: ModelFile
    members: list[Model]  # alike but for their weights
    compiled: Callable[[Examples], Array] | None = None  # the members' mean output, for serving

    @property
    def network(self) -> Model:
        return self.members[0]

    @cached_property
    def encoded_background(self) -> Examples:
        preprocessing = self.file.preprocessing
        background = self.file.background or ALL_MISSING
        return preprocessing.encode(background.columns(preprocessing.columns))

    def with_fields(self, **fields: Any) -> Self:
        """A copy in which these fields of the file are changed."""
        return replace(self, file=self.file.model_copy(update=fields))

    def to_json(self) -> bytes:
        return self.file.model_dump_json().encode()

    @classmethod
    def from_json(cls, data: bytes, limits: Limits) -> Self:
        return cls.from_document(parse_document(data), limits)

    @classmethod
    def from_document(cls, document: Any, limits: Limits) -> Self:
        file = _read(document)
        try:
            model = cls(file, [Model.from_document(each) for each in file.networks])
            summary = model._summarize()
        except DefinitionError as error:
            raise damaged(str(error), error.field) from error
        limits.check_parameters(summary.parameters * len(model.members))
        forms = [(each.network, each.inputs, each.loss) for each in file.networks]
        if forms != [forms[0]] * file.training.members:
            cause = f"it needs {file.training.members} networks that differ only in their weights"
            raise damaged(cause, "networks")
        shapes = {name: tuple(shape) for name, shape in model.network.inputs.items()}
        if shapes != file.preprocessing.shapes:
            cause = (
                f"the preprocessing gives {file.preprocessing.shapes}, the network takes {shapes}"
            )
            raise damaged(cause, "preprocessing")
        if file.profile and not file.profile.fits(file.input_schema):
            raise damaged("its profile does not fit its columns", "profile")
        shape = summary.output_shape
        if file.per_step is not None:
            sequence = file.preprocessing.input_of(file.per_step)
            if not (sequence and sequence.tensor) or sequence.tensor.shape[:1] != shape[:-1]:
                raise damaged("the network does not answer for each step", "per_step")
            shape = shape[1:]
        outputs = math.prod(size or 0 for size in shape)
        if outputs != sum(target.outputs for target in file.targets):
            raise damaged(f"the network's {outputs} outputs do not fit the targets", "targets")
        if (conformal := file.conformal) and (
            not conformal.fits(file.preprocessing, outputs) or (file.per_step and conformal.places)
        ):
            raise damaged("its intervals do not fit its inputs and outputs", "conformal")
        _check_forecaster(file)
        if (options := file.brainjs) and (
            [len(each) for each in shapes.values()] != [1]
            or model.network.network != options.network(options.hiddenLayers or [], outputs)
        ):
            raise damaged("its brain.js options do not describe its network", "brainjs")
        return model

    def _summarize(self) -> Summary:
        return summarize(self.network.network, self.network.inputs, self.network.loss)

    def predict(self, examples: Examples) -> list[Array]:
        """For each target: its classes' probabilities, or its values in its own units.

        With `per_step` there is an entry for each step, all rows end to end.
        """
        try:
            outputs = (self.compiled or self._mean_output)(examples)
        except DefinitionError as error:  # an index outside an embedding's vocabulary
            raise Problem("out_of_range", str(error)) from error
        return self.decode(outputs, examples)

    def _mean_output(self, examples: Examples) -> Array:
        return ensemble_mean(member.predict(examples) for member in self.members)

    def decode(self, outputs: Array, examples: Examples) -> list[Array]:
        file = self.file
        if sequence := file.per_step and file.preprocessing.input_of(file.per_step):
            lengths = examples.lengths.get(sequence.name, np.full(len(outputs), outputs.shape[1]))
            if lengths.max() != outputs.shape[1]:
                detail = f"The sequences of a row must be as long as its {quote(file.per_step)}."
                raise Problem("wrong_shape", detail)
            outputs = outputs[steps.real(lengths)]
        return decode(file.targets, outputs)

    def describe(self) -> ModelSummary:
        file, summary = self.file, self._summarize()
        inputs = {
            column.name: InputSummary.model_validate(column.model_dump())
            for column in file.input_schema
        }
        for encoder in (e for each in file.preprocessing.inputs for e in each.encoders):
            if isinstance(encoder, Category):
                inputs[encoder.column].levels = encoder.levels[:_LISTED]
            elif isinstance(encoder, Keys):
                inputs[encoder.column].keys = encoder.keys[:_LISTED]
        first, *others = file.targets
        name = (file.forecaster.value if file.forecaster else first.column).name
        labels = first if isinstance(first, Classes) and not others else None
        return ModelSummary(
            task=file.task,
            target=[target.column.name for target in file.targets] if others else name,
            forecaster=file.forecaster,
            classes=labels.classes if labels else None,
            positive=labels.positive_label if labels else None,
            threshold=labels.threshold if labels else None,
            inputs=list(inputs.values()),
            layers=summary.layers,
            parameters=summary.parameters,
            members=len(self.members),
            metrics=file.metrics,
            warnings=file.warnings,
            metadata=file.metadata,
        )


def _check_forecaster(file: ModelFile) -> None:
    forecaster, history = file.forecaster, file.history
    if history and not (
        isinstance(forecaster, Forecaster) and all(tail.fits(forecaster) for tail in history.tails)
    ):
        raise damaged("its history does not fit its forecaster", "history")
    if forecaster is None:
        return
    inputs, outputs = forecaster.network_sizes
    columns = [(column.name, column.shape) for column in file.preprocessing.columns]
    targets = [(target.type, target.outputs) for target in file.targets]
    if columns not in ([("input", (inputs,))], [("input", (inputs, 1))]) or targets != [
        ("values", outputs)
    ]:
        raise damaged("its forecaster does not fit its network", "forecaster")


def parse_document(data: bytes) -> Any:
    data = data.removeprefix(BOM_UTF8)
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise damaged(f"it is not complete JSON ({error})") from error


def _read(document: Any) -> ModelFile:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise foreign.refusal(
            foreign.kind_of_json(document) or f'JSON without "format": "{FORMAT}"'
        )
    version = document.get("version")
    if type(version) is not int:
        raise damaged("it has no version number", "version")
    if version > VERSION:
        raise Problem(
            "newer_model",
            f"The model's format is version {version}, and this release of Epochal reads up to "
            f"version {VERSION}. Upgrade to use it.",
            field="version",
        )
    return validated(ModelFile, document)


def validated[Schema: BaseModel](schema: type[Schema], document: Any, *parents: str) -> Schema:
    """Read a model file, or its part below `parents`."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, [*parents, *first["loc"]]))
        is_unknown = first["type"] in ("extra_forbidden", "union_tag_invalid")
        cause = (
            "this release does not know it, though a later one may" if is_unknown else first["msg"]
        )
        raise damaged(f"{field}: {cause}", field) from error


def damaged(cause: str, field: str | None = None) -> Problem:
    return Problem("damaged_model", f"The model file is damaged: {cause.rstrip('.')}.", field=field)
