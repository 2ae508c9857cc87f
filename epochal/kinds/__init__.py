"""Tables, forecasts and brain.js networks behind one interface, `Kind`."""

from epochal.kinds.base import Kind
from epochal.kinds.brainjs.kind import BrainjsKind
from epochal.kinds.forecast.first_method import FirstMethodKind
from epochal.kinds.forecast.kind import ForecastKind
from epochal.kinds.table import TableKind
from epochal.model.document import ModelFile
from epochal.planning.plan import Inputs
from epochal.series.first_method import WindowForecaster
from epochal.spec.job import JobSpec

__all__ = ["Kind", "kind_of_job", "kind_of_model", "kind_of_request"]

_TABLE, _FORECAST, _BRAINJS = TableKind(), ForecastKind(), BrainjsKind()
_FIRST_METHOD = FirstMethodKind()


def kind_of_model(file: ModelFile) -> Kind:
    if isinstance(file.forecaster, WindowForecaster):
        return _FIRST_METHOD
    return _FORECAST if file.forecaster else _BRAINJS if file.brainjs else _TABLE


def kind_of_job(spec: JobSpec) -> Kind:
    """For a spec that has been planned."""
    return _FORECAST if spec.forecast else _BRAINJS if spec.brainjs else _TABLE


def kind_of_request(inputs: Inputs) -> Kind:
    """A job that goes on from a model may leave its kind to that model."""
    spec, base = inputs.spec, inputs.base
    if base and not spec.forecast:
        if base.file.forecaster:
            return _FORECAST
        if base.file.brainjs and not spec.defines_training:
            return _BRAINJS
    return kind_of_job(spec)
