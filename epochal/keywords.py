"""The keywords of `fit`, sorted into the job, the reading options, and what the job refers to."""

from dataclasses import dataclass
from numbers import Real
from os import PathLike
from typing import Any, Self

from pydantic_core import from_json

from epochal.frames import is_frame, to_json
from epochal.interface import Data, Json
from epochal.problems import Problem
from epochal.tables import ReadOptions


@dataclass(frozen=True)
class JobRequest:
    job: Json  # plain JSON, yet to be validated
    reading: Json
    validation: Data | None
    base: Any  # `from_model`

    @classmethod
    def of(cls, keywords: Json) -> Self:
        job = dict(keywords)
        reading = {name: job.pop(name) for name in keywords if name in ReadOptions.model_fields}
        base, training, validation = job.pop("from_model", None), job.get("training"), None
        if isinstance(training, dict) and not isinstance(training.get("validation"), Real | None):
            job["training"] = dict(training)
            validation = job["training"].pop("validation")
        _refuse_nan(job)
        job = from_json(to_json(job))
        for name in job.keys() & {"target", "features", "ignore"}:
            job[name] = _as_names(job[name])
        return cls(job, reading, validation, base)

    def with_ids(
        self, dataset: str | list[str] | None, validation: str | None, base: str | None
    ) -> Json:
        """The body of POST /jobs. An id is used only if the job refers to such a thing."""
        job: Json = self.job | {"dataset": dataset}
        if self.validation is not None:
            job["training"] = job["training"] | {"validation": validation}
        return job if self.base is None else job | {"from_model": base}

    @property
    def named_columns(self) -> list[str]:
        """The columns that the job's fields ask for by name."""
        job = self.job
        fields = [job.get(name) for name in ("target", "features", "ignore", "columns", "weight")]
        of_forecast = (("forecast", name) for name in ("time", "series", "known"))
        for parent, name in *of_forecast, ("training", "split_by"):
            if isinstance(job.get(parent), dict):
                fields.append(job[parent].get(name))
        listed = (field if isinstance(field, list | dict) else [field] for field in fields)
        return [name for names in listed for name in names if isinstance(name, str)]


def parts_of(data: Data) -> list[Data]:
    """A list of frames or paths is several tables. Any other list is the rows of one."""
    is_list = isinstance(data, list | tuple) and len(data) > 0
    if is_list and all(isinstance(part, str | PathLike) or is_frame(part) for part in data):
        return list(data)
    return [data]


def _as_names(columns: Any) -> Any:
    """A frame's columns may be numbered, and are then known by their numbers as text."""
    if isinstance(columns, list):
        return list(map(_as_names, columns))
    return str(columns) if type(columns) is int else columns


def _refuse_nan(fields: Json, parent: str = "") -> None:
    """JSON would make it null, and so the field's default."""
    for name, value in fields.items():
        if isinstance(value, dict):
            _refuse_nan(value, f"{parent}{name}.")
        elif isinstance(value, Real) and value != value:
            raise Problem("invalid_request", f"{parent}{name}: NaN is no value.", f"{parent}{name}")
