"""Helpers for tests of forecasts."""

import numpy as np

from epochal.inference.extras import Extras
from epochal.pipeline import predict_rows
from tests.tabular import trained

HOUR, DAY, MONTH = (np.timedelta64(1, unit) for unit in "hDM")
QUICK = {"epochs": 1, "members": 1, "batch_size": 2048}


def job(horizon=3, **forecast):
    return {"target": "y", "forecast": {"time": "t", "horizon": horizon, **forecast}}


def quickly(rows, horizon=3, **forecast):
    return trained(rows, training=QUICK, **job(horizon, **forecast))


def rows_at(times):
    return [{"t": time, "y": 5 + at} for at, time in enumerate(times)]


def day(number):
    """Day 0 is a Monday."""
    return str(np.datetime64("2024-01-01") + number * DAY)


def ahead(model, rows=None, key="value", **extras):
    answer = predict_rows(model, rows, extras=Extras(**extras))
    return [step[key] for step in answer.predictions]


def mae(forecasts, truths):
    return np.abs(np.subtract(forecasts, truths)).mean()
