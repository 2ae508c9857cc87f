"""A forecast job: its rows become series, and windows of those train the network."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from epochal.evaluation.held_out import no_held_out_rows
from epochal.evaluation.report import Evaluation
from epochal.features.metrics import json_safe
from epochal.features.schema import Columns, ColumnSchema, bind, scalars
from epochal.inference.answers import Answer
from epochal.inference.extras import NO_EXTRAS, Extras
from epochal.kinds.base import Kind
from epochal.kinds.forecast import notices
from epochal.kinds.forecast.answers import are_plain_dates, forecast_tensors, network_outputs
from epochal.kinds.forecast.choosing import fit_forecaster, with_effects
from epochal.kinds.forecast.network import plan_network
from epochal.kinds.forecast.predicting import forecast
from epochal.kinds.forecast.request import SeriesColumns, held_share
from epochal.kinds.forecast.windows import (
    Backtest,
    before_held_out,
    held_out_windows,
    last_origin,
    training_windows,
    with_values,
)
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import TensorSpec
from epochal.planning.job_rows import JobRows
from epochal.planning.plan import Inputs, Plan
from epochal.planning.rows import Rows, bind_with_targets
from epochal.planning.selection import hints_of
from epochal.problems import Notice, Problem
from epochal.series.forecaster import Described, Forecaster, spread_factors
from epochal.series.history import History, Tail
from epochal.series.scoring import interval_widths
from epochal.spec.job import ForecastSpec, JobSpec
from epochal.tables import Table
from epochal.tables.columns import Array
from epochal.tables.hints import Hints
from epochal.training.ensemble import Trainer
from epochal.training.fitting import Fitted


@dataclass(frozen=True, kw_only=True)
class _WindowRows(JobRows):
    baseline_name: ClassVar[str] = "the seasonal-naive guess"

    held_out: Backtest | None
    series: list[Described]
    plain_dates: bool

    def score(self, file: ModelFile, rows: Rows, decoded: list[Array]) -> dict[str, Any]:
        assert self.held_out is not None
        return self.held_out.truth.report(self.held_out.forecasts(decoded[0])[0])


class ForecastKind(Kind):
    answers_each_row = False

    def plan(self, inputs: Inputs, test: Array | None = None) -> Plan:
        spec, table, _, base = inputs
        if base or spec.forecast is None:
            detail = "A forecast cannot go on from a model. Train a new one on the longer series."
            raise Problem("conflicting_fields", detail, field="from_model")
        share, named = held_share(spec), SeriesColumns.of(spec, spec.forecast, table)
        warnings = named.warnings
        columns = _bound(named.schema, table)
        forecaster = fit_forecaster(spec.forecast, named, columns, share, warnings)
        everything = forecaster.read(columns, {})
        series = with_values(everything)
        windows = training_windows(forecaster, before_held_out(forecaster, series, share))
        plan = plan_network(spec, forecaster, int(_enough(windows).is_given.sum()), share)
        forecaster = forecaster.model_copy(update={"learns_means": plan.objective.loss == "mse"})
        warnings += notices.about_rows(forecaster, [each.series for each in everything])
        warnings += notices.about_lengths(
            forecaster, [(each.series, forecaster.recent_values(each)) for each in everything]
        )
        warnings += notices.about_unlearnt(forecaster, series)
        return replace(
            plan,
            spec=_resolved(spec, forecaster, plan),
            columns=named.uses(table),
            warnings=warnings,
            forecaster=forecaster,
        )

    def rows(self, plan: Plan, inputs: Inputs) -> JobRows:
        forecaster, share = _forecaster(plan), float(plan.spec.training.validation or 0)
        columns = _bound(forecaster.columns, inputs.table)
        series = with_values(forecaster.read(columns, {}))

        def rows_of(windows: Backtest) -> Rows:
            bound = bind_with_targets(
                plan.preprocessing, plan.objective, windows.columns(), Hints()
            )
            return Rows.with_targets(bound, plan.objective, [])

        pasts = before_held_out(forecaster, series, share) if share else series
        held_out = held_out_windows(forecaster, series, share) if share else None
        return _WindowRows(
            rows_of(_enough(training_windows(forecaster, pasts))),
            rows_of(held_out) if held_out else None,
            held_out=held_out,
            series=series,
            plain_dates=are_plain_dates(scalars(columns, forecaster.time.name)),
        )

    def diagnose(self, plan: Plan, rows: JobRows) -> list[Notice]:
        assert isinstance(rows, _WindowRows)
        horizon = _forecaster(plan).horizon
        steps = (
            0 if rows.held_out is None else np.flatnonzero(rows.held_out.is_given.any(0))[-1] + 1
        )
        if steps >= horizon:
            return []
        detail = (
            f"The series are too short to hold out {horizon} steps. The metrics and the intervals "
            f"are from forecasts of up to {steps}, and later steps will be further off."
        )
        return [Notice(code="short_backtest", detail=detail)]

    def train(
        self, plan: Plan, rows: JobRows, base: TrainedModel | None, trainer: Trainer
    ) -> Fitted:
        assert isinstance(rows, _WindowRows)
        fitted, forecaster = super().train(plan, rows, base, trainer), _forecaster(plan)
        if (held_out := rows.held_out) and rows.validation:
            outputs = fitted.model.predict(rows.validation.inputs(plan.preprocessing))[0]
            values, spreads = held_out.forecasts(outputs)
            widths = interval_widths(held_out.truth, values, spreads)
            forecaster = forecaster.model_copy(update={"widths": widths})
        tails = [Tail.of(forecaster, each) for each in rows.series]
        history = History(tails=tails, plain_dates=rows.plain_dates)
        return replace(
            fitted, model=fitted.model.with_fields(forecaster=forecaster, history=history)
        )

    def plan_refit(self, plan: Plan, inputs: Inputs, measured: Fitted) -> Plan:
        """All choices stay."""
        forecaster = _forecaster(measured.model.file)
        series = with_values(forecaster.read(_bound(forecaster.columns, inputs.table), {}))
        training = plan.spec.training.model_copy(update={"validation": 0.0, "patience": None})
        return replace(
            plan,
            spec=plan.spec.model_copy(update={"training": training}),
            forecaster=with_effects(forecaster, series),
        )

    def as_served(self, refitted: Fitted, measured: Fitted, rows: JobRows) -> Fitted:
        """The widths were measured in the first network's spreads, and the second has its own."""
        assert isinstance(rows, _WindowRows)
        served, first = super().as_served(refitted, measured, rows), measured.model
        share = float(first.file.training.validation or 0)
        if (held_out := held_out_windows(_forecaster(first.file), rows.series, share)) is None:
            return served
        before, after = (
            np.log(spread_factors(network_outputs(model, held_out.inputs))).mean()
            for model in (first, served.model)
        )
        forecaster = _forecaster(served.model.file)
        widths = [width * math.exp(before - after) for width in forecaster.widths]
        forecaster = forecaster.model_copy(update={"widths": widths})
        return replace(served, model=served.model.with_fields(forecaster=forecaster))

    def answer(
        self,
        model: TrainedModel,
        columns: Columns,
        warnings: list[Notice],
        limits: Limits,
        extras: Extras = NO_EXTRAS,
    ) -> Answer:
        return forecast(model, _forecaster(model.file), columns, warnings, limits, extras)

    def answer_without_rows(self, model: TrainedModel, limits: Limits, extras: Extras) -> Answer:
        if model.file.history is None:
            detail = "This model does not hold the end of its series. Send their latest rows."
            raise Problem("missing_data", detail, field="inputs")
        return forecast(model, _forecaster(model.file), None, [], limits, extras)

    def evaluate(
        self, model: TrainedModel, columns: Columns, hints: Hints, limits: Limits, explain: bool
    ) -> Evaluation:
        """Forecast each series' last steps from those before."""
        forecaster, history = _forecaster(model.file), model.file.history
        tails = history.by_series if history else {}
        found = forecaster.read(bind(forecaster.columns_among(columns), columns, hints), {})
        series = [
            tail.completed(forecaster, each) if (tail := tails.get(each.series.label)) else each
            for each in with_values(found)
        ]
        horizon = forecaster.horizon
        ends = [last_origin(each.series, horizon) for each in series]
        if (backtest := Backtest.of(forecaster, series, ends)) is None:
            detail = f"To be scored, a series needs values before its last {horizon} steps."
            raise Problem("series_too_short", detail)
        inputs = backtest.inputs
        scores = backtest.truth.report(backtest.forecasts(network_outputs(model, inputs))[0])
        sent = [each.series for each in found]
        warnings = notices.about_rows(forecaster, sent)
        warnings += notices.about_scored(forecaster, sent, backtest, tails)
        return Evaluation(rows=len(inputs), metrics=json_safe(scores), warnings=warnings)

    def evaluate_held_out(self, model: TrainedModel, plan: Plan, inputs: Inputs) -> Evaluation:
        raise no_held_out_rows("a forecast is scored on the ends of whole series")

    def output_tensors(self, file: ModelFile) -> list[TensorSpec]:
        assert file.forecaster is not None
        return forecast_tensors(file.forecaster)


def _forecaster(holder: Plan | ModelFile) -> Forecaster:
    assert isinstance(holder.forecaster, Forecaster)
    return holder.forecaster


def _bound(schema: list[ColumnSchema], table: Table) -> Columns:
    return bind(schema, table.columns, hints_of(table))


def _enough(windows: Backtest | None) -> Backtest:
    if windows is None:
        detail = "Too few steps have a value to learn from. Add rows, or set `forecast.missing`."
        raise Problem("series_too_short", detail)
    return windows


def _resolved(spec: JobSpec, forecaster: Forecaster, plan: Plan) -> JobSpec:
    decided = {
        "forecast": ForecastSpec(
            time=forecaster.time.name,
            horizon=forecaster.horizon,
            series=forecaster.series.name if forecaster.series else None,
            season=forecaster.season,
            known=[each.column.name for each in forecaster.known],
            missing=forecaster.missing,
        ),
        "target": forecaster.value.name,
        "task": "regression",
        "network": plan.network,
        "training": plan.spec.training,
    }
    return spec.model_copy(update=dict(spec) | decided)
