"""Helpers for tests that go from data to answers without the service."""

import io
from contextlib import contextmanager

import numpy as np
import pytest

from epochal.evaluation.report import evaluate
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.planning.planner import plan_job, prepare
from epochal.planning.selection import hints_of
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from epochal.tables import ReadOptions, Table, read_file, read_rows
from epochal.training.fitting import fit
from gpu_engine import ArrayBackend, select_backend

LIMITS = Limits()


def read(data, filename=None, limits=LIMITS, **options):
    """Read rows, text or bytes, and pass the table through its stored form as the service does."""
    if isinstance(data, list):
        table = read_rows(data, limits)
    else:
        data = data.encode() if isinstance(data, str) else data
        table = read_file(data, filename, ReadOptions(**options), limits)
    return Table.from_bytes(table.to_bytes())


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def plan(data, *, validation=None, base=None, limits=LIMITS, **fields):
    table = data if isinstance(data, Table) else read(data)
    return plan_job(JobSpec(dataset="dataset", **fields), table, validation, base, limits)


def fitted(data, *, validation=None, base=None, backend=None, on_progress=None, **fields):
    table = data if isinstance(data, Table) else read(data)
    planned = plan(table, validation=validation, base=base, **fields).spec
    spec = JobSpec.model_validate_json(planned.model_dump_json())
    is_long = spec.training.epochs * spec.training.members > 60  # and so worth a compile
    backend = backend or (select_backend("cpu", 1) if is_long else ArrayBackend())
    planned = prepare(spec, table, validation, base)
    return fit(planned, base, backend, on_progress or (lambda progress: None))


def trained(data, **fields):
    return TrainedModel.from_json(fitted(data, **fields).model.to_json(), LIMITS)


def evaluated(model, data):
    table = read(data)
    evaluation = evaluate("model", model, table.columns, hints_of(table), LIMITS)
    return evaluation.model_dump(mode="json", exclude_unset=True)


@contextmanager
def refused(code, mentions="", **places):
    """Expect a Problem with this code, these words, and this `field`, `row` or `column`."""
    with pytest.raises(Problem) as caught:
        yield
    problem = caught.value
    assert problem.code == code, problem.detail
    assert mentions in problem.detail
    assert {name: getattr(problem, name) for name in places} == places


def codes(notices):
    return [notice.code for notice in notices]


def pets(rows=120, seed=0):
    """A table in which `kind` follows from `weight` and `coat`, and `food` from `weight`."""
    generator = np.random.default_rng(seed)
    result = []
    for at in range(rows):
        kind = ["cat", "dog", "fish"][at % 3]
        weight = round(generator.normal({"cat": 4, "dog": 20, "fish": 1}[kind], 0.4), 2)
        coat = "scales" if kind == "fish" else str(generator.choice(["short", "long"]))
        result.append({"weight": weight, "coat": coat, "kind": kind, "food": 1000 + 30 * weight})
    return result


def dense(*units, **last):
    hidden = [{"type": "dense", "units": count, "activation": "tanh"} for count in units]
    return {"layers": [*hidden, {"type": "dense", **last}]}
