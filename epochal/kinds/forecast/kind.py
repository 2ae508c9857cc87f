"""A forecast job: its rows become series, and windows of those train the network."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from epochal.evaluation.held_out import no_held_out_rows
from epochal.evaluation.report import Evaluation
from epochal.features.schema import Columns, bind
from epochal.inference.extras import NO_EXTRAS, Extras, no_interval
from epochal.kinds.base import Kind
from epochal.kinds.forecast.answers import Forecast, backtest, forecast, forecast_tensors
from epochal.kinds.forecast.request import held_share, series_columns
from epochal.kinds.forecast.windows import Windows, as_columns, fit_forecaster
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import TensorSpec
from epochal.planning.job_rows import JobRows
from epochal.planning.objective import choose_objective
from epochal.planning.plan import Inputs, Plan
from epochal.planning.planner import complete_plan
from epochal.planning.recipe import Recipe
from epochal.planning.rows import Rows, bind_with_targets
from epochal.planning.selection import ColumnUse, Selection, Use, hints_of
from epochal.planning.stepwise import with_sequences
from epochal.problems import Notice, Problem
from epochal.series.forecaster import Forecaster
from epochal.spec.job import ForecastSpec, JobSpec, TrainingSpec
from epochal.tables import Table
from epochal.tables.columns import Array, Column
from epochal.tables.hints import Hints
from epochal.tables.summary import summarize_column
from gpu_engine import Network

_MEMBERS = 3
# The last layer reads the window itself too, and starts by leaving the first guess as it is.
_NETWORK = Network.model_validate(
    {
        "layers": [
            {"type": "dense", "units": 64, "activation": "relu", "name": "hidden"},
            {"type": "concat", "inputs": ["input", "hidden"]},
            {"type": "dense", "initializer": "zeros"},
        ]
    }
)


@dataclass(frozen=True)
class _WindowRows(JobRows):
    baseline_name: ClassVar[str] = "the seasonal-naive guess"

    windows: Windows = field(kw_only=True)

    def score(self, file: ModelFile, rows: Rows, decoded: list[Array]) -> dict[str, Any]:
        windows = self.windows
        return _forecaster(file).score(windows.held_spans, windows.held_is_given, decoded[0])


class ForecastKind(Kind):
    answers_each_row = False

    def plan(self, inputs: Inputs, test: Array | None = None) -> Plan:
        spec, table, _, base = inputs
        if base or spec.forecast is None:
            detail = "A forecast cannot go on from a model. Train a new one on the longer series."
            raise Problem("conflicting_fields", detail, field="from_model")
        share = held_share(spec)
        time, value, owner = series_columns(spec, spec.forecast, table)
        forecaster = fit_forecaster(spec.forecast, time, value, owner, share)
        warnings: list[Notice] = []
        windows = _windows(forecaster, table, share, warnings)
        plan = _plan_network(spec, as_columns(forecaster, windows.training_spans), share)
        return replace(
            plan,
            spec=_resolved(spec, forecaster, plan),
            columns=_uses(forecaster, table),
            warnings=warnings,
            forecaster=forecaster,
        )

    def rows(self, plan: Plan, inputs: Inputs) -> JobRows:
        forecaster = _forecaster(plan)
        windows = _windows(forecaster, inputs.table, held_share(plan.spec), [])

        def rows_of(spans: Array) -> Rows:
            columns = as_columns(forecaster, spans)
            bound = bind_with_targets(plan.preprocessing, plan.objective, columns, Hints())
            return Rows.with_targets(bound, plan.objective, [])

        training, validation = rows_of(windows.training_spans), rows_of(windows.held_spans)
        return _WindowRows(training, validation, windows=windows)

    def answer(
        self,
        model: TrainedModel,
        columns: Columns,
        warnings: list[Notice],
        limits: Limits,
        extras: Extras = NO_EXTRAS,
    ) -> Forecast:
        extras.refuse_all_but_interval("it forecasts a series, and has no rows")
        if extras.interval:
            raise no_interval("it has no record of its errors on held-out steps")
        return forecast(model, _forecaster(model.file), columns, warnings)

    def evaluate(
        self, model: TrainedModel, columns: Columns, hints: Hints, limits: Limits, explain: bool
    ) -> Evaluation:
        forecaster = _forecaster(model.file)
        warnings: list[Notice] = []
        bound = bind(forecaster.columns, columns, hints)
        steps, scores = backtest(model, forecaster, bound, warnings)
        return Evaluation(rows=steps, metrics=scores, warnings=warnings)

    def evaluate_held_out(self, model: TrainedModel, plan: Plan, inputs: Inputs) -> Evaluation:
        raise no_held_out_rows("a forecast is scored on the ends of whole series")

    def output_tensors(self, file: ModelFile) -> list[TensorSpec]:
        return forecast_tensors(_forecaster(file))


def _forecaster(holder: Plan | ModelFile) -> Forecaster:
    assert holder.forecaster is not None
    return holder.forecaster


def _windows(forecaster: Forecaster, table: Table, share: float, warnings: list[Notice]) -> Windows:
    columns = bind(forecaster.columns, table.columns, hints_of(table))
    return Windows.of(forecaster, columns, share, warnings)


def _plan_network(spec: JobSpec, columns: dict[str, Column], share: float) -> Plan:
    """Plan a regression from windows to corrections. Both are scaled already."""
    given = {name: getattr(spec.training, name) for name in spec.training.model_fields_set}
    defaults = {"members": 1 if spec.network else _MEMBERS}
    training = TrainingSpec(**defaults | given | {"loss": spec.training.loss or "huber"})
    network = spec.network or _NETWORK
    spec = spec.model_copy(
        update={
            "task": "regression",
            "preprocess": "none",
            "network": network,
            "training": training,
        }
    )
    summaries = {name: summarize_column(column, []) for name, column in columns.items()}
    selection = with_sequences(
        Selection(columns, summaries, ["output"], ["input"], None, []), network
    )
    objective = choose_objective(spec, selection, [])
    rows = Rows.with_targets(selection.columns, objective, [])
    recipe = Recipe(spec, selection, objective, len(rows), is_tuned=False)
    return complete_plan(recipe, None, rows, share)


def _resolved(spec: JobSpec, forecaster: Forecaster, plan: Plan) -> JobSpec:
    series = forecaster.series.name if forecaster.series else None
    decided = {
        "forecast": ForecastSpec(
            time=forecaster.time.name,
            horizon=forecaster.horizon,
            series=series,
            season=forecaster.season,
        ),
        "target": forecaster.value.name,
        "task": "regression",
        "network": plan.network,
        "training": plan.spec.training,
    }
    return spec.model_copy(update=dict(spec) | decided)


def _uses(forecaster: Forecaster, table: Table) -> list[ColumnUse]:
    roles: tuple[Use, ...] = ("time", "target", "series")
    used = {
        column.name: ColumnUse(name=column.name, type=column.type, use=use)
        for column, use in zip(forecaster.columns, roles, strict=False)
    }
    return [
        used.get(name) or ColumnUse(name=name, type=column.type, use="ignored")
        for name, column in table.columns.items()
    ]
