"""A job's error curve, stored in batches of epochs."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import Connection, delete, insert, select

from epochal.app.database.schema import curve_batches
from gpu_engine import CurvePoint

# The points of a curve side by side: {"epoch": [1, 2], "loss": [0.9, 0.7], ...}.
Series = dict[str, list[float | None]]


class Point(BaseModel):
    epoch: int
    loss: float
    val_loss: float | None
    member: int | None = Field(
        None, description="In an ensemble, from 1", exclude_if=lambda member: member is None
    )


class BrainjsStatus(BaseModel):
    iterations: int
    error: float


class Curve(BaseModel):
    points: list[Point]
    callbacks: list[BrainjsStatus] = Field([], description="`brainjs` jobs: each `callbackPeriod`")
    log: list[BrainjsStatus] = Field([], description="`brainjs` jobs with `log`: each `logPeriod`")


def append(connection: Connection, job_id: str, points: Sequence[CurvePoint]) -> None:
    """Store the points that follow those already stored, so that a write can safely be repeated."""
    stored = connection.scalar(
        select(curve_batches.c.last_epoch)
        .where(curve_batches.c.job_id == job_id)
        .order_by(curve_batches.c.last_epoch.desc())
        .limit(1)
    )
    new = [point for point in points if point.epoch > (stored or 0)]
    if new:
        series = dict(zip(CurvePoint._fields, zip(*new, strict=True), strict=True))
        connection.execute(
            insert(curve_batches).values(job_id=job_id, last_epoch=new[-1].epoch, series=series)
        )


def clear(connection: Connection, job_id: str) -> None:
    connection.execute(delete(curve_batches).where(curve_batches.c.job_id == job_id))


def read(connection: Connection, job_id: str, *, max_points: int, after_epoch: int = 0) -> Curve:
    plain = read_plain(connection, job_id, max_points=max_points, after_epoch=after_epoch)
    return Curve.model_validate(plain)


def read_plain(
    connection: Connection,
    job_id: str,
    *,
    max_points: int,
    after_epoch: int = 0,
    periods: dict[str, int] | None = None,
) -> dict[str, list[dict[str, float | None]]]:
    """A `Curve` as JSON has it. Above `max_points` it is evenly thinned; the ends stay.

    `periods` names further lists, each with the epochs between its entries.
    """
    batches = connection.scalars(
        select(curve_batches.c.series)
        .where(curve_batches.c.job_id == job_id, curve_batches.c.last_epoch > after_epoch)
        .order_by(curve_batches.c.last_epoch)
    )
    series: Series = {name: [] for name in Point.model_fields}
    for batch in batches:
        for name, values in series.items():
            values.extend(batch.get(name) or [None] * len(batch["epoch"]))
    epochs, losses = np.array(series["epoch"], int), series["loss"]

    def every(period: int) -> list[int]:
        kept = np.flatnonzero((epochs > after_epoch) & (epochs % period == 0))
        if len(kept) > max_points:
            kept = kept[np.linspace(0, len(kept) - 1, max_points).round().astype(int)]
        places: list[int] = kept.tolist()
        return places

    def statuses(period: int) -> list[dict[str, float | None]]:
        return [{"iterations": int(epochs[at]), "error": losses[at]} for at in every(period)]

    kept, names = every(1), [name for name in series if name != "member" or any(series[name])]
    rows = zip(*(map(series[name].__getitem__, kept) for name in names), strict=True)
    curve = {"points": [dict(zip(names, row, strict=True)) for row in rows]}
    return curve | {name: statuses(period) for name, period in (periods or {}).items()}
