"""Helpers for tests that go from data to answers without the service."""

import io
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

from epochal.kinds import kind_of_job
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.pipeline import evaluate, plan_fold, plan_job, predict_cells, train_job
from epochal.planning.plan import Inputs, Plan
from epochal.planning.selection import hints_of
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from epochal.tables import ReadOptions, Table, read_file, read_rows
from epochal.tables.reading import read_cells
from epochal.training.ensemble import Trainer
from gpu_engine import ArrayBackend, select_backend

LIMITS = Limits()
BRISK = {"members": 5, "epochs": 10, "optimizer": {"learning_rate": 0.02}}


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


@dataclass(frozen=True, kw_only=True)
class Planned(Plan):
    """A plan as a worker reads it back, with what it is for."""

    inputs: Inputs

    @property
    def rows(self):
        return kind_of_job(self.spec).rows(self, self.inputs)


def plan(data, *, validation=None, base=None, limits=LIMITS, fold=None, **fields):
    table = data if isinstance(data, Table) else read(data)
    inputs = Inputs(JobSpec(dataset="dataset", **fields), table, validation, base)
    made = plan_job(inputs, limits)
    made = made if fold is None else plan_fold(made, inputs, fold)
    return Planned(**vars(Plan.from_bytes(made.to_bytes())), inputs=inputs)


def fitted(data, *, backend=None, on_progress=lambda progress: None, **fields):
    job = plan(data, **fields)
    is_long = job.spec.training.epochs * job.spec.training.members > 60  # and so worth a compile
    backend = backend or (select_backend("cpu", 1) if is_long else ArrayBackend())
    return train_job(job, job.inputs, Trainer(backend, on_progress))


def predict_file(model, data, filename=None, **options):
    data, options = data.encode() if isinstance(data, str) else data, ReadOptions(**options)
    expected = [column.name for column in model.file.input_schema]
    cells = read_cells(data, filename, options, LIMITS, expected)
    return predict_cells(model, cells, options, LIMITS)


def trained(data, **fields):
    return TrainedModel.from_json(fitted(data, **fields).model.to_json(), LIMITS)


def evaluated(model, data):
    table = read(data)
    return evaluate(model, table.columns, hints_of(table), LIMITS).to_dict()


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


def visits(customers, seed=0):
    """Each customer has a taste of their own, which a model can only know by heart."""
    generator = np.random.default_rng(seed)
    return [
        {"userId": 1000 * seed + customer, "x": x, "y": x + offset}
        for customer, offset in enumerate(generator.normal(size=customers).tolist())
        for x in generator.normal(size=5).tolist()
    ]


def dense(*units, **last):
    hidden = [{"type": "dense", "units": count, "activation": "tanh"} for count in units]
    return {"layers": [*hidden, {"type": "dense", **last}]}
