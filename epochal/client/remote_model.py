"""A model that a service keeps."""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import httpx

from epochal.client.connection import InvalidArgument, path_of
from epochal.client.files import sending
from epochal.interface import Data, ExportFormat, Json, Model
from epochal.problems import Problem

if TYPE_CHECKING:
    from epochal.client.client import Client

ARROW = "application/vnd.apache.arrow.stream"


class RemoteModel(Model):
    def __init__(self, client: Client, reference: str, summary: Json | None = None) -> None:
        self._client = client
        self.reference = reference
        self._summary = summary

    @property
    def summary(self) -> Json:
        """A name may come to serve another version, so it is asked for each time."""
        return self._summary or self._client.call("GET", path_of("models", self.reference))

    def __repr__(self) -> str:
        return f"<epochal.Model {self.reference!r} at {self._client.address}>"

    @property
    def id(self) -> str:
        return str(self.summary["id"])

    def predict(self, data: Data = None, **options: Any) -> Any:
        """`dataset`, an id, may stand in for the data."""
        import pyarrow as pa

        from epochal.frames import frame_like

        with self.answering(data, ARROW, **options) as response:
            answer = pa.ipc.open_stream(response.read()).read_all()
        self._client.warn(json.loads(answer.schema.metadata[b"warnings"]))
        return frame_like(data, answer)

    @contextmanager
    def answering(self, data: Data, media_type: str, **options: Any) -> Iterator[httpx.Response]:
        """The service's answer in this form, to be read as it arrives."""
        if data is None and options.get("dataset") is None:
            given = {name: value for name, value in options.items() if value is not None}
            request = {
                "json": {"model": self.reference, **given},
                "headers": {"Accept": media_type},
            }
            with self._client.stream("POST", "/predict", **request) as response:
                yield response
            return
        if isinstance(keep := options.get("keep"), Iterable) and not isinstance(keep, str):
            options["keep"] = list(keep) or ""  # a URL has no empty list
        # The service ignores columns that the model does not need. Asking which those are would
        # take a key that may do more than predict.
        with sending(b"" if data is None else data, None, self._client.shows_progress) as body:
            body.request["headers"]["Accept"] = media_type
            query = {"model": self.reference, "filename": body.filename, **options}
            with self._client.stream("POST", "/predict", query, **body.request) as response:
                yield response

    def evaluate(self, data: Data = None, **reading: Any) -> Json:
        """Without data, it is scored on the rows that its job held out. The data is not kept."""
        client, path = self._client, path_of("models", self.id, "evaluate")
        if data is None:
            return client.call("POST", path, json={"held_out": True})
        evaluation = self._ask_about(path, data, reading)
        client.warn(evaluation["warnings"])
        return evaluation

    def drift(
        self,
        data: Data = None,
        *,
        dataset: str | None = None,
        hours: int | None = None,
        **reading: Any,
    ) -> Json:
        """Without data or a stored `dataset`: of the rows that it answered in the last `hours`."""
        path = path_of("models", self.reference, "drift")
        if sum(given is not None for given in (data, dataset, hours)) > 1:
            raise InvalidArgument(
                "conflicting_fields", "Give only one of data, `dataset` and `hours`."
            )
        if data is not None:
            return self._ask_about(path, data, reading)
        if dataset is not None:
            return self._client.call("POST", path, json={"dataset": dataset})
        return self._client.call("GET", path, {"hours": hours})

    def _ask_about(self, path: str, data: Data, reading: Json) -> Json:
        """The data is stored for this one call."""
        dataset_id = self._client.upload(data, index=self.column_names, **reading)["id"]
        try:
            return self._client.call("POST", path, json={"dataset": dataset_id})
        finally:
            self._client.delete(dataset_id)

    def held_out(self) -> Any:
        import polars as pl

        if (job_id := self.summary["job_id"]) is None:
            raise Problem("no_held_out_rows", "The model was imported, or its job was deleted.")
        path = path_of("jobs", job_id, "held_out")
        with self._client.stream("GET", path, headers={"Accept": ARROW}) as response:
            return pl.read_ipc_stream(response.read())

    def export(self, format: ExportFormat = "json") -> bytes:
        with self.exporting(format) as response:
            return response.read()

    def exporting(self, format: str) -> AbstractContextManager[httpx.Response]:
        """The export, to be read as it arrives."""
        path = path_of("models", self.reference, "export")
        return self._client.stream("GET", path, {"format": format})
