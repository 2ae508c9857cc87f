"""A job's error curve, stored in batches of epochs."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from sqlalchemy import Connection, delete, insert, select

from app.database.schema import curve_batches
from gpu_engine import CurvePoint

# The points of a curve side by side: {"epoch": [1, 2], "loss": [0.9, 0.7], ...}.
Series = dict[str, list[float | None]]


class Point(BaseModel):
    epoch: int
    loss: float
    val_loss: float | None


class Curve(BaseModel):
    points: list[Point]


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
    """Points in order. Above `max_points` they are evenly thinned; the first and last stay."""
    batches = connection.scalars(
        select(curve_batches.c.series)
        .where(curve_batches.c.job_id == job_id, curve_batches.c.last_epoch > after_epoch)
        .order_by(curve_batches.c.last_epoch)
    )
    series: Series = {name: [] for name in Point.model_fields}
    for batch in batches:
        for name, values in series.items():
            values.extend(batch[name])
    kept = np.flatnonzero(np.array(series["epoch"]) > after_epoch)
    if len(kept) > max_points:
        kept = kept[np.linspace(0, len(kept) - 1, max_points).round().astype(int)]
    points = [{name: values[index] for name, values in series.items()} for index in kept.tolist()]
    return Curve.model_validate({"points": points})
