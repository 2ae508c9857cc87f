"""A forecast job as an ordinary one: windows of the series in, corrections out."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from epochal.features.schema import ColumnSchema
from epochal.planning.selection import ColumnUse, Use, hints_of, resolve, resolve_all
from epochal.problems import Notice, Problem
from epochal.series.forecaster import Forecaster
from epochal.series.timeline import Series, Timeline
from epochal.spec.job import ForecastSpec, JobSpec, TrainingSpec
from epochal.tables import ColumnType, Table
from epochal.tables.columns import Array, Arrays, Column, Scalars
from epochal.tables.inference import retype
from epochal.tables.options import Reading
from epochal.tables.spelling import quote
from epochal.tables.summary import summarize
from gpu_engine import Network

_HELD_SHARE = 0.15
_FEWEST_WINDOWS = 4
_USUAL_WINDOW, _LONGEST_SEASON = 24, 1_000
_MOST_CELLS, _CELLS_TO_CHOOSE_ON = 2**22, 2**19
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
class Windows:
    forecaster: Forecaster
    spec: JobSpec  # the ordinary job
    table: Table
    validation: Table
    held_spans: Array
    held_is_given: Array
    share: float
    uses: list[ColumnUse]
    warnings: list[Notice]

    def resolved(self, asked: JobSpec, planned: JobSpec) -> JobSpec:
        """The forecast job, with all that planning the ordinary one decided."""
        own = self.forecaster
        forecast = ForecastSpec(
            time=own.time.name,
            horizon=own.horizon,
            series=own.series.name if own.series else None,
            season=own.season,
        )
        training = planned.training.model_copy(update={"validation": self.share})
        decided = {"forecast": forecast, "target": own.value.name, "task": "regression"}
        decided |= {"network": planned.network, "training": training}
        return asked.model_copy(update=dict(asked) | decided)


def make_windows(spec: JobSpec, forecast: ForecastSpec, table: Table) -> Windows:
    share = _held_share(spec)
    time, value, owner = _columns(spec, forecast, table)
    warnings: list[Notice] = []
    timeline = Timeline.of(time, value, owner)
    calendar = timeline.calendar()
    series = timeline.series(calendar, warnings)
    lowest = min(float(each.values.min()) for each in series)
    simplest = Forecaster(
        time=ColumnSchema.of(time),
        value=ColumnSchema.of(value),
        series=None if owner is None else ColumnSchema.of(owner),
        calendar=calendar,
        horizon=forecast.horizon,
        season=1,
        window=2,
        trend=False,
        log_unit=None,
        never_negative=lowest >= 0,
    )
    ends = [len(s.values) - max(forecast.horizon, round(share * len(s.values))) for s in series]
    pasts = [each.values[: max(0, end)] for each, end in zip(series, ends, strict=True)]
    forecaster = _choose(simplest, pasts, forecast.season, lowest)

    window, span = forecaster.window, forecaster.window + forecast.horizon
    held = [(each, end - window) for each, end in zip(series, ends, strict=True) if end >= window]
    held_spans = _spans([each.values[start:] for each, start in held], span, _MOST_CELLS)
    is_given = _spans([each.is_given[start:] for each, start in held], span, _MOST_CELLS)
    warnings += _left_out([s for s, end in zip(series, ends, strict=True) if end < window], span)

    uses: dict[str, Use] = {time.name: "time", value.name: "target"}
    uses |= {} if owner is None else {owner.name: "series"}
    types = {column.name: column.type for column in forecaster.columns}
    return Windows(
        forecaster=forecaster,
        spec=_ordinary(spec),
        table=_table(forecaster, _spans(pasts, span, _MOST_CELLS)),
        validation=_table(forecaster, held_spans),
        held_spans=held_spans,
        held_is_given=is_given[:, window:],
        share=share,
        uses=[
            ColumnUse(name=name, type=types.get(name, column.type), use=uses.get(name, "ignored"))
            for name, column in table.columns.items()
        ],
        warnings=warnings,
    )


def _held_share(spec: JobSpec) -> float:
    training = spec.training
    conflicts = {
        "features": spec.features is not None,
        "task": spec.task == "classification",
        "preprocess": spec.preprocess == "none",
        "bins": spec.bins,
        "brainjs": spec.brainjs,
        "training.split_by": training.split_by,
        "training.validation": isinstance(training.validation, str) or training.validation == 0,
    }
    for field in (field for field, conflicts_here in conflicts.items() if conflicts_here):
        detail = (
            f"A forecast learns from its target's past alone, and is validated on a share at the "
            f"end of each series. Leave `{field}` out."
        )
        raise Problem("conflicting_fields", detail, field=field)
    return float(training.validation or _HELD_SHARE)


def _columns(
    spec: JobSpec, forecast: ForecastSpec, table: Table
) -> tuple[Scalars, Scalars, Scalars | None]:
    types = {resolve(name, table, "columns"): wanted for name, wanted in spec.columns.items()}
    taken = resolve_all(spec.ignore, table, "ignore")

    def find(name: str, field: str, *fitting: ColumnType) -> Scalars:
        column = table.columns[resolve(name, table, field)]
        column = retype(column, types.get(column.name, column.type), hints_of(table), None)
        if column.name in taken:
            detail = f"Column {quote(name)} is in `{field}`, and has another use too."
            raise Problem("conflicting_fields", detail, field=field, column=column.name)
        if not isinstance(column, Scalars) or column.type not in fitting:
            detail = (
                f"`{field}` needs a {' or '.join(fitting)} column, and {quote(name)} is of type "
                f"{column.type}. If that is wrong, give its type in `columns`."
            )
            raise Problem("wrong_column_type", detail, field=field, column=column.name)
        taken.append(column.name)
        return column

    targets = resolve_all(spec.target or [], table, "target")
    if len(targets) != 1:
        raise Problem("missing_target", "Name one column to forecast in `target`.", field="target")
    time = find(forecast.time, "forecast.time", "datetime", "number")
    value = find(targets[0], "target", "number")
    if forecast.series is None:
        return time, value, None
    labels: tuple[ColumnType, ...] = ("category", "number", "text", "boolean")
    return time, value, find(forecast.series, "forecast.series", *labels)


def _choose(
    simplest: Forecaster, pasts: list[Array], season: int | None, lowest: float
) -> Forecaster:
    """The season, trend and scale whose first guesses are best on the training steps."""
    horizon = simplest.horizon
    room = sorted(map(len, pasts))[len(pasts) // 2] - horizon - _FEWEST_WINDOWS + 1
    seasons = [season] if season else [1, *simplest.calendar.seasons, _period(max(pasts, key=len))]
    longest = min(room, 2 * max(_LONGEST_SEASON, season or 0))
    windows = {
        steps: steps * max(2, min(max(_USUAL_WINDOW, horizon), room // 2) // steps)
        for steps in seasons
        if 2 * steps <= longest
    }
    if not windows:
        needed = 2 * (season or 1) + 2 * horizon + _FEWEST_WINDOWS - 1
        detail = (
            f"Too few steps to learn from: a horizon of {horizon} needs series of at least "
            f"{needed}, the last of which are held out. Add rows, or shorten the horizon or season."
        )
        raise Problem("series_too_short", detail, field="forecast.horizon")
    spans = _spans(pasts, max(windows.values()) + horizon, _CELLS_TO_CHOOSE_ON)

    def error(candidate: Forecaster) -> float:
        with np.errstate(over="ignore"):
            guess = candidate.values(spans[:, -horizon - candidate.window : -horizon], 0)
        return float(np.abs(guess - spans[:, -horizon:]).mean())

    units = [None, lowest / 10] if lowest > 1e-30 else [None]
    candidates = [
        {"season": steps, "window": window, "trend": trend, "log_unit": unit}
        for (steps, window), trend, unit in product(windows.items(), [False, True], units)
    ]
    return min((simplest.model_copy(update=each) for each in candidates), key=error)


def _period(values: Array) -> int:
    """The highest peak in the autocorrelation of the detrended series, or 1."""
    if len(values) < 12:
        return 1
    places = np.arange(len(values))
    rest = values - np.polyval(np.polyfit(places, values, 2), places)
    spectrum = np.abs(np.fft.rfft(rest, 2 * len(values))) ** 2
    likeness = np.fft.irfft(spectrum)[: min(len(values) // 3, _LONGEST_SEASON) + 2]
    middle = likeness[1:-1]
    peaks = np.flatnonzero((middle > likeness[:-2]) & (middle >= likeness[2:])) + 1
    return int(peaks[likeness[peaks].argmax()]) if len(peaks) else 1


def _spans(series: list[Array], length: int, most_cells: int) -> Array:
    """Stretches of `length` steps: all of them, or a sample that is the same each time."""
    views = [sliding_window_view(each, length) for each in series if len(each) >= length]
    share, generator = most_cells / sum(view.size for view in views), np.random.default_rng(0)
    return np.concatenate([view[generator.random(len(view)) < share] for view in views])


def _left_out(short: list[Series], span: int) -> list[Notice]:
    if not short:
        return []
    detail = (
        f"{short[0].title} has {len(short[0].values)} steps, too few for a window and a horizon "
        f"of {span} in all. Such series ({len(short)}) are left out of training."
    )
    return [Notice(code="series_left_out", detail=detail)]


def _table(forecaster: Forecaster, spans: Array) -> Table:
    frame = forecaster.frame(spans[:, : forecaster.window])
    corrections = forecaster.corrections(frame, spans[:, forecaster.window :])
    columns: list[Column] = [Arrays("input", frame.inputs), Arrays("output", corrections)]
    summary = summarize(columns, Reading(format="npz"), [])
    return Table({column.name: column for column in columns}, summary)


def _ordinary(spec: JobSpec) -> JobSpec:
    given = {name: getattr(spec.training, name) for name in spec.training.model_fields_set}
    defaults = {"members": 1 if spec.network else _MEMBERS}
    decided = {"loss": spec.training.loss or "huber", "validation": "windows"}
    return JobSpec(
        dataset="windows",
        task="regression",
        features=["input"],
        preprocess="none",
        network=spec.network or _NETWORK,
        training=TrainingSpec.model_validate(defaults | given | decided),
    )
