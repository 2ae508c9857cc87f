"""What Python users see of a model, whether it is in this process or on a service."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Literal

Json = dict[str, Any]
Data = Any
"""A pandas or polars frame, a list of rows as JSON would have them, or the path of a file."""

ExportFormat = Literal["json", "brainjs", "onnx", "javascript"]

_FORMAT_OF_ENDING: dict[str, ExportFormat] = {
    ".onnx": "onnx",
    ".js": "javascript",
    ".mjs": "javascript",
}


class EpochalWarning(UserWarning):
    """The work went ahead, but there is something to know. The text begins with its code."""


class Model(ABC):
    @property
    @abstractmethod
    def summary(self) -> Json:
        """Its task, target, inputs and layers, as `GET /models/{ref}` has them."""

    @property
    def metrics(self) -> Json:
        """How it did on the rows that were held out of its training."""
        metrics: Json = self.summary["metrics"]
        return metrics

    @property
    def warnings(self) -> list[Json]:
        """Reasons for care, each with its `code` and `detail`."""
        found: list[Json] = self.summary["warnings"]
        return found

    @property
    def metadata(self) -> Any:
        """The JSON that its job was given as `metadata`."""
        return self.summary["metadata"]

    @abstractmethod
    def predict(self, data: Data = None, **options: Any) -> Any:
        """A frame with `prediction` and, for classes, `probability_CLASS`.

        A pandas frame gets a pandas frame with the same index. Anything else gets a polars frame.
        `interval=0.9` adds `lower` and `upper`, `explain=True` adds `baseline` and
        `contribution_COLUMN`, and `layer=NAME` adds `embedding_0` and so on. Then come `row` and
        the columns in `keep`, by default the ids. `on_error="report"` gives bad rows an `error`.
        Other keywords are options for reading a file, such as `decimal`.

        A forecast needs no data: it goes on from the end of its training data.
        """

    @abstractmethod
    def evaluate(self, data: Data, **reading: Any) -> Json:
        """Score it on rows that have their targets, as `POST /models/{ref}/evaluate` does."""

    @abstractmethod
    def drift(self, data: Data = None, **reading: Any) -> Json:
        """Compare each column with the training rows, as `POST /models/{ref}/drift` does."""

    @abstractmethod
    def held_out(self) -> Any:
        """A polars frame of the rows that its job held out: `row`, `expected` and their answers."""

    @abstractmethod
    def export(self, format: ExportFormat = "json") -> bytes:
        """The model as a file. `epochal.load` and the service take `json` and `brainjs` back."""

    def save(self, path: str | PathLike[str], format: ExportFormat | None = None) -> None:
        """Write it as JSON or, if the path ends in .onnx, .js or .mjs, in that format."""
        Path(path).write_bytes(self.export(format or format_of(Path(path))))

    @property
    def column_names(self) -> list[str]:
        """Its inputs and its targets."""
        target = self.summary["target"]
        inputs = [column["name"] for column in self.summary["inputs"]]
        return inputs + ([target] if isinstance(target, str) else target)

    def __repr__(self) -> str:
        headline = self.metrics.get("headline")
        metrics, rows = (
            (self.metrics[headline], f" on {headline}") if headline else (self.metrics, "")
        )
        scores = [
            f", {name} {metrics[name]:.4g}{rows}"
            for name in ("accuracy", "mase", "rmse")
            if metrics.get(name) is not None
        ]
        summary = self.summary
        return f"<epochal.Model: {summary['task']} of {summary['target']!r}{''.join(scores)}>"


def format_of(path: Path) -> ExportFormat:
    return _FORMAT_OF_ENDING.get(path.suffix.lower(), "json")


def warn(notices: Iterable[Json]) -> None:
    """Issue each as an `EpochalWarning`, from the line of the user's code that led here."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("epochal."):
        level, frame = level + 1, frame.f_back
    for notice in notices:
        warnings.warn(f"{notice['code']}: {notice['detail']}", EpochalWarning, stacklevel=level)
