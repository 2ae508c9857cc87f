"""Training and predicting in this process, with no service."""

from contextlib import closing
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import polars as pl
from pydantic_settings import BaseSettings, SettingsConfigDict

from epochal import pipeline
from epochal.evaluation.drift import drift_of_table
from epochal.formats.reading import read_model
from epochal.formats.writing import WRITERS
from epochal.frames import Source, frame_like
from epochal.inference.answers import Answer
from epochal.inference.extras import Extras
from epochal.inference.placing import Placing
from epochal.interface import Data, ExportFormat, Json, Model, warn
from epochal.keywords import JobRequest, parts_of
from epochal.limits import ENV_PREFIX, Limits
from epochal.model.document import TrainedModel
from epochal.planning.plan import Inputs, Plan
from epochal.planning.selection import hints_of
from epochal.planning.stacking import stack
from epochal.problems import Problem
from epochal.progress import TrainingBar, describe_epoch, is_watched
from epochal.spec.job import JobSpec
from epochal.spec.validation import validate
from epochal.tables import ReadOptions, Table
from epochal.tables.header import no_rows
from epochal.tables.reading import typed_table
from epochal.training.ensemble import Trainer
from epochal.training.failures import TRAINING_FAILURES, explain_failure
from epochal.training.fitting import Fitted
from gpu_engine import CurvePoint, Placement, Predictor, Progress, select_backend

# A spec refers to its data by id. Here nothing has one.
_DATA, _VALIDATION, _BASE = "data", "validation data", "base model"
_NOT_KEPT = "A saved model does not keep its held-out rows. Ask the one that `fit` returned."


class _Limits(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True)


class _PredictOptions(ReadOptions, Extras, Placing):
    pass


class LocalModel(Model):
    def __init__(self, trained: TrainedModel, held_out: Answer | str = _NOT_KEPT) -> None:
        """In place of the held-out answers, `held_out` may say why there are none."""
        self._trained, self._held_out = trained, held_out

    @cached_property
    def summary(self) -> Json:
        return self._trained.describe().model_dump(mode="json")

    def predict(self, data: Data = None, **options: Any) -> Any:
        asked, limits = validate(_PredictOptions, options), _Limits()
        if data is None:
            answer = pipeline.predict_without_rows(self._compiled, limits, asked, asked)
        else:
            expected = [column.name for column in self._trained.file.input_schema]
            cells = Source.of(data, None).cells(asked, limits, expected)
            if not cells:
                raise no_rows()
            answer = pipeline.predict_in_place(self._compiled, cells, asked, limits, asked, asked)
        warn(notice.model_dump() for notice in answer.warnings)
        return frame_like(data, answer.to_arrow())

    def evaluate(self, data: Data, **reading: Any) -> Json:
        options, limits = validate(ReadOptions, reading), _Limits()
        table = _read(data, self.column_names, options, limits)
        result = pipeline.evaluate(self._compiled, table.columns, hints_of(table), limits).to_dict()
        warn(result["warnings"])
        return result

    def drift(self, data: Data = None, **reading: Any) -> Json:
        if data is None:
            detail = "Give the rows to compare. Only a service counts what a model is asked."
            raise Problem("missing_data", detail, field="data")
        table = _read(data, self.column_names, validate(ReadOptions, reading), _Limits())
        return drift_of_table(self._trained.file, table).model_dump()

    def held_out(self) -> pl.DataFrame:
        if isinstance(self._held_out, str):
            raise Problem("no_held_out_rows", self._held_out)
        return pl.DataFrame(self._held_out.to_arrow())

    def export(self, format: ExportFormat = "json") -> bytes:
        if format not in WRITERS:
            detail = (
                f"There is no format {format!r}. There are: {', '.join(get_args(ExportFormat))}."
            )
            raise Problem("invalid_request", detail, field="format")
        return WRITERS[format].write(self._trained, "model")

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's JSON, which later releases can open."""
        return _from_json, (self.export(),)

    @cached_property
    def _compiled(self) -> TrainedModel:
        """As the service compiles it, so that the answers are the same to the last bit."""
        predictor = Predictor(self._trained.members, select_backend("cpu", threads=1))
        return replace(self._trained, compiled=predictor.predict)


def fit(data: Data, *, progress: bool | None = None, **fields: Any) -> LocalModel:
    """Train a model in this process.

    The keywords are the fields of a job, such as `target`, and options for reading a file, such as
    `decimal`. `from_model` is a model or its path, and `training["validation"]` may be data.
    `progress` shows or hides the bar, which by default a terminal or a notebook gets.
    """
    limits = _Limits()
    inputs = _inputs(data, fields, limits)
    plan = pipeline.plan_job(inputs, limits)
    with closing(TrainingBar(is_watched() if progress is None else progress)) as bar:
        try:
            fitted = _train(plan, inputs, bar)
        except TRAINING_FAILURES as error:
            raise explain_failure(error) from error
    try:  # now, so that the model need not keep the data
        model = LocalModel(fitted.model, pipeline.answer_held_out(fitted.model, inputs, plan))
    except Problem as problem:
        model = LocalModel(fitted.model, problem.detail)
    warn(model.warnings)
    return model


def load(path: str | PathLike[str]) -> LocalModel:
    """Open a model that Epochal or brain.js wrote as JSON."""
    return _from_json(Path(path).read_bytes())


def _from_json(document: bytes) -> LocalModel:
    return LocalModel(read_model(document, _Limits()))


def _read(data: Data, named: list[str], options: ReadOptions, limits: Limits) -> Table:
    return typed_table(Source.of(data, named).cells(options, limits), options)


def _inputs(data: Data, fields: Json, limits: Limits) -> Inputs:
    request = JobRequest.of(fields)
    if field := next((name for name in ("dataset", "promote") if request.job.get(name)), None):
        detail = f"`{field}` is for a service. Use `epochal.Client(url).fit`, or leave it out."
        raise Problem("conflicting_fields", detail, field=field)
    job = request.with_ids(_DATA, _VALIDATION, _BASE)
    spec, options = validate(JobSpec, job), validate(ReadOptions, request.reading)
    base = request.base
    if base is not None and not isinstance(base, Model):
        base = load(base)
    named = request.named_columns + (base.column_names if base else [])
    validation = request.validation
    tables = {
        f"table {number}": _read(part, named, options, limits)
        for number, part in enumerate(parts_of(data), 1)
    }
    return Inputs(
        spec,
        stack(tables, spec, limits),
        None if validation is None else _read(validation, named, options, limits),
        None if base is None else read_model(base.export(), limits),
    )


def _train(plan: Plan, inputs: Inputs, bar: TrainingBar) -> Fitted:
    folds, fallbacks = plan.spec.folds or 0, {}

    def on_placement(placement: Placement) -> None:
        if placement.warning:
            fallbacks[placement.warning] = {"code": "gpu_fallback", "detail": placement.warning}

    backend = select_backend(plan.spec.device, on_placement=on_placement)

    def trainer(run: int) -> Trainer:
        latest: list[CurvePoint] = []  # a run after the first reports no points

        def show(progress: Progress) -> None:
            latest[:] = progress.points[-1:] or latest
            if latest:
                (last,) = latest
                status = describe_epoch(
                    progress.epoch, progress.epochs, last.loss, last.val_loss, progress.eta_s
                )
                fold = f"fold {run + 1}/{folds}  " if run < folds else ""
                bar.update((run + progress.epoch / progress.epochs) / (folds + 1), fold + status)

        return Trainer(backend, show)

    scores = []
    for fold in range(1, folds + 1):
        fold_plan = pipeline.plan_fold(plan, inputs, fold)
        scores.append(
            {"fold": fold} | pipeline.train_fold(fold_plan, inputs, trainer(fold - 1)).metrics
        )
    fitted = pipeline.train_job(plan, inputs, trainer(folds), scores)
    warn(fallbacks.values())
    return fitted
