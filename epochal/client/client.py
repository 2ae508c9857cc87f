"""A service's datasets, jobs and models, from Python.

The command line uses this too. So NumPy and Arrow are imported only by the calls that need them.
"""

import json
import logging
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from epochal.client.connection import Connection, Refusal, ServiceUnavailable, path_of
from epochal.client.files import sending
from epochal.client.remote_model import RemoteModel
from epochal.interface import Data, Json, Model, warn
from epochal.problems import Problem
from epochal.progress import TrainingBar, describe_epoch, is_watched

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
SILENCE_SECONDS = 60  # after which a connection counts as lost
_ID = re.compile("(dataset|job|model|sweep)_[0-9a-f]{22}")
_UNFINISHED = ("queued", "running")


class Client(Connection):
    """`url` and `api_key` default to EPOCHAL_URL and EPOCHAL_API_KEY.

    `progress` shows or hides the bars, which by default a terminal or a notebook gets. Datasets,
    jobs and sweeps are returned as the API's JSON.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, progress: bool | None = None
    ) -> None:
        super().__init__(url, api_key)
        self.shows_progress = is_watched() if progress is None else progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fit(self, data: Data = None, *, progress: bool | None = None, **fields: Any) -> RemoteModel:
        """As `epochal.fit`, on the service. `dataset`, an id, may stand in for the data."""
        job = self.submit(data, **fields)
        try:
            job = self.wait(job, progress)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(
                f"{job['id']} goes on. The client can `wait` for it, or `cancel` it."
            )
            raise
        if job["status"] == "cancelled":
            raise Problem("job_cancelled", f"{job['id']} was cancelled.")
        if job["status"] == "failed":
            raise Problem(**job["error"])
        path = path_of("models", job["model_id"])
        return RemoteModel(
            self, job["model_id"], self.retry_on_outage(lambda: self.call("GET", path))
        )

    def submit(self, data: Data = None, **fields: Any) -> Json:
        """Queue the job of `fit`, and return at once."""
        with self._uploaded(data, fields) as job:
            return self.post_once("/jobs", job)

    def sweep(self, data: Data = None, *, job: Json, **options: Any) -> Json:
        """Queue a sweep. `job` has the keywords of `fit`, and the options include `space`."""
        from epochal.frames import to_json

        options = json.loads(to_json(options))
        with self._uploaded(data, job) as request:
            return self.post_once("/sweeps", {"job": request, **options})

    def wait(self, job: Json | str, progress: bool | None = None) -> Json:
        """Follow a job or a sweep, and its warnings. Return it once it has ended."""
        job = self.job(job) if isinstance(job, str) else job
        path, warned = _path_of_id(job["id"], "jobs"), []
        shown = self.shows_progress if progress is None else progress

        def get(path: str, **query: object) -> Json:
            return self.retry_on_outage(
                lambda: self.call("GET", path, query, timeout=SILENCE_SECONDS)
            )

        with closing(TrainingBar(shown)) as bar:
            while True:
                if news := [warning for warning in job["warnings"] if warning not in warned]:
                    bar.clear()
                    self.warn(news)
                    warned += news
                if job["status"] not in _UNFINISHED:
                    return job
                if shown or self._wants_status():
                    done = job["progress"]
                    if "trials" in done:
                        share = done["ended"] / done["trials"]
                        status = f"{done['ended']} of {done['trials']} trials done"
                    else:
                        share = done["epoch"] / max(1, done["epochs"])
                        status = _describe(job, get(f"{path}/curve", max_points=2)["points"])
                    bar.update(share, status)
                    if not shown:
                        self._report_status(status)
                job = get(path, wait=POLL_SECONDS)

    def upload(
        self, data: Data, name: str | None = None, *, index: Collection[str] = (), **reading: Any
    ) -> Json:
        """Store a dataset. `index` names the levels of a pandas index that are columns too."""
        with sending(data, index, self.shows_progress) as body:
            query = {"name": name, "filename": body.filename, **reading}
            dataset = self.call("POST", "/datasets", query, **body.request)
        self._report_dataset(dataset)
        return dataset

    def model(self, reference: str) -> RemoteModel:
        """A model by its id, as `name:version`, or by a name whose serving version it follows."""
        return RemoteModel(self, reference)

    def import_model(
        self, model: Model | str | PathLike[str], name: str | None = None, **options: bool
    ) -> RemoteModel:
        """Store a model, or its JSON file. The options are `promote`, `force` and `as_written`."""
        data = model.export() if isinstance(model, Model) else model
        with sending(data, (), self.shows_progress) as body:
            summary = self.call("POST", "/models", {"name": name, **options}, **body.request)
        self.warn(summary["warnings"])
        return RemoteModel(self, summary["id"], summary)

    def promote(self, name: str, version: int, *, force: bool = False) -> RemoteModel:
        """Make this version the one that the name serves. `force` allows other columns."""
        choice = {"version": version, "force": force}
        summary = self.call("PUT", path_of("models", name, "serving"), json=choice)
        return RemoteModel(self, summary["id"], summary)

    def job(self, job_or_sweep_id: str) -> Json:
        return self.call("GET", _path_of_id(job_or_sweep_id, "jobs"))

    def cancel(self, job_or_sweep_id: str) -> Json:
        return self.call("POST", _path_of_id(job_or_sweep_id, "jobs") + "/cancel")

    def delete(self, id: str) -> None:
        """Delete a dataset, a job, a sweep or a model by its id."""
        self.call("DELETE", _path_of_id(id, "models"))

    def prune(self, older_than: str | timedelta, *, dry_run: bool = False) -> Json:
        """Delete what is older than an age such as "30d", and neither serves nor is in use."""
        age = (
            f"{older_than.total_seconds():f}s" if isinstance(older_than, timedelta) else older_than
        )
        return self.call("POST", "/prune", json={"older_than": age, "dry_run": dry_run})

    def datasets(self, limit: int = 100) -> list[Json]:
        return list(self.newest("/datasets", limit)["items"])

    def jobs(self, limit: int = 100, status: str | None = None) -> list[Json]:
        return list(self.newest("/jobs", limit, status=status)["items"])

    def models(self, limit: int = 100, name: str | None = None) -> list[Json]:
        return list(self.newest("/models", limit, name=name)["items"])

    def post_once(self, path: str, body: Json) -> Json:
        """Post a job or a sweep. Its key makes it safe to send again after a lost answer."""
        request = {"content": json.dumps(body), "headers": {"Idempotency-Key": str(uuid4())}}
        return self.retry_on_outage(lambda: self.call("POST", path, None, **request))

    @contextmanager
    def deleted_if_refused(self, id: str) -> Iterator[str]:
        """Without this, every mistake in a job would leave a copy of its data on the service."""
        try:
            yield id
        except ServiceUnavailable:
            raise
        except Problem:
            with suppress(Refusal):
                self.delete(id)
            raise

    def warn(self, warnings: list[Json]) -> None:
        warn(warnings)

    @contextmanager
    def _uploaded(self, data: Data, fields: Json) -> Iterator[Json]:
        """The job as the service takes it, with the ids of all that had to be stored for it."""
        from epochal.keywords import JobRequest, parts_of

        request = JobRequest.of(fields)
        if data is not None and request.job.get("dataset"):
            raise Problem(
                "conflicting_fields", "Give `dataset` or data, not both.", field="dataset"
            )
        with ExitStack() as stored:
            base, index = request.base, request.named_columns
            if isinstance(base, str):  # a model's name has no slash, and seldom this ending
                base = Path(base) if "/" in base or base.endswith(".json") else self.model(base)
            if isinstance(base, RemoteModel):
                index += base.column_names
                base = base.reference
            elif isinstance(base, Model | PathLike):
                imported = self.import_model(base)
                base = stored.enter_context(self.deleted_if_refused(imported.reference))
                index += imported.column_names

            def upload(rows: Data) -> str:
                dataset = self.upload(rows, index=index, **request.reading)
                return stored.enter_context(self.deleted_if_refused(dataset["id"]))

            dataset_id = request.job.get("dataset")
            if data is not None:
                ids = list(map(upload, parts_of(data)))
                dataset_id = ids[0] if len(ids) == 1 else ids
            validation = request.validation
            is_id = isinstance(validation, str) and _ID.fullmatch(validation)
            if validation is not None and not is_id:
                validation = upload(validation)
            yield request.with_ids(dataset_id, validation, base)

    def _report_dataset(self, dataset: Json) -> None:
        self.warn(dataset["warnings"])

    def _wants_status(self) -> bool:
        """Whether a line about the job is due, where there is no bar."""
        return False

    def _report_status(self, status: str) -> None:
        log.info(status)


def _path_of_id(id: str, usual_collection: str) -> str:
    is_id = _ID.fullmatch(id)  # a model may be named job_titles
    return path_of(f"{is_id[1]}s" if is_id else usual_collection, id)


def _describe(job: Json, points: list[Json]) -> str:
    progress = job["progress"]
    if job["status"] == "queued":
        return f"queued behind {ahead:,}" if (ahead := job.get("jobs_ahead")) else "queued"
    if progress.get("folds") and progress["folds_done"] < progress["folds"]:
        return f"{progress['folds_done']} of {progress['folds']} folds done"
    if not points:
        return "preparing"
    last = points[-1]
    return describe_epoch(
        progress["epoch"], progress["epochs"], last["loss"], last["val_loss"], progress["eta_s"]
    )
