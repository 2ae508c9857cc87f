"""A job's plan: all that is decided before training. It is made once, and stored with the job.

Stored format, version 1: an npz archive. `document` holds `_Document` as JSON, and each array of
the split lies under its own name, with masks packed eight rows to a byte.
"""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from epochal.features import metrics
from epochal.features.preprocessing import Preprocessing
from epochal.model.document import TrainedModel
from epochal.planning.objective import Objective
from epochal.planning.selection import ColumnUse
from epochal.planning.split import Split
from epochal.problems import Notice
from epochal.series.first_method import AnyForecaster
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables import Table
from gpu_engine import Network, Summary, summarize


class Inputs(NamedTuple):
    """A job, with the data and the model that it refers to."""

    spec: JobSpec
    table: Table
    validation: Table | None = None
    base: TrainedModel | None = None


@dataclass(frozen=True)
class Plan:
    spec: JobSpec  # with nothing left to a default: posting it repeats the job
    columns: list[ColumnUse]
    warnings: list[Notice]
    objective: Objective
    preprocessing: Preprocessing
    split: Split
    forecaster: AnyForecaster | None = None
    is_measured: bool = True  # if not, held-out rows only choose the best epoch
    extra_splits: dict[str, str] = field(default_factory=dict)  # a mask of `split` -> its column

    @property
    def network(self) -> Network:
        assert self.spec.network is not None
        return self.spec.network

    @property
    def metric_names(self) -> tuple[metrics.Metric, ...]:
        """What its model is measured by, beginning with the loss."""
        names = metrics.names_for(self.objective.task, self.objective.targets)
        return ("mase", *names) if self.forecaster else names

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.network, self.preprocessing.shapes, self.objective.loss)

    def to_bytes(self) -> bytes:
        arrays = {name: array for name, array in vars(self.split).items() if array is not None}
        masks = {name: array for name, array in arrays.items() if array.dtype == bool}
        document = _Document.model_construct(
            **{name: getattr(self, name) for name in _AS_THEY_ARE},
            network=self.network,
            training=self.spec.training,
            mask_lengths={name: mask.shape[-1] for name, mask in masks.items()},
        )
        arrays |= {name: np.packbits(mask, axis=-1) for name, mask in masks.items()}
        file = io.BytesIO()
        text = np.frombuffer(document.model_dump_json().encode(), np.uint8)
        np.savez(file, document=text, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data)) as archive:
            arrays = dict(archive)
        document = _Document.model_validate_json(arrays.pop("document").tobytes())
        for name, length in document.mask_lengths.items():
            arrays[name] = np.unpackbits(arrays[name], axis=-1, count=length).view(bool)
        fields = {name: getattr(document, name) for name in _AS_THEY_ARE}
        derived = {"network": document.network, "training": document.training}
        fields["spec"] = document.spec.model_copy(update=derived)
        return cls(**fields, split=Split(**arrays))


_AS_THEY_ARE = (
    "spec",
    "columns",
    "warnings",
    "objective",
    "preprocessing",
    "forecaster",
    "is_measured",
    "extra_splits",
)


class _Document(BaseModel):
    version: Literal[1] = 1
    spec: JobSpec
    # A spec's own JSON lacks these two where they are derived from other fields.
    network: Network
    training: TrainingSpec
    columns: list[ColumnUse]
    warnings: list[Notice]
    objective: Objective
    preprocessing: Preprocessing
    forecaster: AnyForecaster | None
    is_measured: bool = True
    extra_splits: dict[str, str] = {}
    mask_lengths: dict[str, int]
