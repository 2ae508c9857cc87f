"""Moving sweeps on: take in results, prune, queue the next trials, and end.

Every worker does this, with no leader. Each step is decided outside a transaction and then written
under the sweep's lock, only if it is still to be done. So a crash loses and doubles nothing.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError
from sqlalchemy import func, insert, select, update

from epochal.app.database.connection import OUTAGES, Database, Now
from epochal.app.database.schema import sweeps, trials, workers
from epochal.app.fleet.store import ACCEPTS
from epochal.app.jobs import store as jobs
from epochal.app.jobs import transitions
from epochal.app.jobs.submission import add_job
from epochal.app.models import promotion
from epochal.app.models import store as models
from epochal.app.status import UNFINISHED, Status
from epochal.app.sweeps import intermediate_values, store
from epochal.app.sweeps.spec import SweepSpec, trial_of
from epochal.app.sweeps.store import Trial
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.problems import Cause, Problem
from epochal.spec.job import JobSpec

log = logging.getLogger(__name__)


def advance_sweeps(database: Database, limits: Limits) -> None:
    with database.read() as connection:
        unfinished = store.unfinished(connection)
    for sweep_id, spec in unfinished.items():
        try:
            with suppress(Problem):  # something was deleted since we looked
                _Sweep(database, limits, sweep_id, spec).advance()
        except OUTAGES:
            raise
        except Exception as error:
            log.exception("%s: failed", sweep_id)
            detail = f"Epochal failed with {type(error).__name__}. A worker's log has the cause."
            with database.write() as connection:
                store.stop(connection, sweep_id, Problem("internal_error", detail))


@dataclass(frozen=True)
class _Sweep:
    database: Database
    limits: Limits
    id: str
    spec: SweepSpec

    def advance(self) -> None:
        for trial in self._trials():
            if not trial.outcome and trial.job_status != Status.QUEUED:
                self._follow(trial)
        while True:
            known = self._trials()
            in_flight = sum(not trial.outcome for trial in known)
            if len(known) == self.spec.trials:
                return None if in_flight else self._finish(known)
            if in_flight >= self._room() or not self._add_trial(known):
                return None

    def _trials(self) -> list[Trial]:
        with self.database.read() as connection:
            return store.trials_of(connection, self.id)

    def _room(self) -> int:
        """How many trials may be in flight: one for each worker that can take them."""
        device = self.spec.job.get("device", "auto")
        kinds = [kind for kind, accepted in ACCEPTS.items() if device in accepted]
        able = select(func.count()).where(workers.c.expires_at > Now(), workers.c.device.in_(kinds))
        with self.database.read() as connection:
            return max(1, connection.execute(able).scalar_one())

    def _follow(self, trial: Trial) -> None:
        """Note how far the trial has come, and prune it, or settle it if its job has ended."""
        with self.database.read() as connection:
            job = jobs.get(connection, str(trial.job_id))
            is_news = self.spec.prune and intermediate_values.due(job) > len(
                trial.intermediate_values
            )
            noted = intermediate_values.read(connection, job) if is_news else None
        has_ended = job.status not in UNFINISHED
        if not (noted or has_ended):
            return
        is_pruned = bool(
            noted and intermediate_values.has_far_to_go(job) and self._is_hopeless(noted)
        )
        with self.database.write() as connection:
            if not store.hold(connection, self.id):
                return
            if noted:
                store.update_trial(
                    connection,
                    self.id,
                    trial.number,
                    loss_scale=noted.loss_scale,
                    intermediate_values=noted.losses,
                )
            if has_ended:
                store.settle(connection, self.id, self.spec.metric, trial)
            elif is_pruned and transitions.cancel(connection, job.id):
                store.update_trial(connection, self.id, trial.number, outcome="pruned")
                log.info("%s: trial %d pruned", self.id, trial.number)

    def _is_hopeless(self, noted: intermediate_values.IntermediateValues) -> bool:
        from epochal.app.sweeps import search

        finished = [
            trial.intermediate_values
            for trial in self._trials()
            if trial.outcome == Status.SUCCEEDED and trial.loss_scale == noted.loss_scale
        ]
        return search.is_hopeless(noted.losses, finished)

    def _add_trial(self, known: list[Trial]) -> bool:
        """Whether the sweep has the next trial now, be it this one or another worker's."""
        from epochal.app.sweeps import search

        point, number = search.propose(self.spec, known), len(known) + 1
        job = _trial_job(self.spec, self.spec.params(point))
        with self.database.write() as connection:
            if not store.hold(connection, self.id):
                return False
            is_taken = select(trials).where(trials.c.sweep_id == self.id, trials.c.number == number)
            if not connection.execute(is_taken).first():
                row = insert(trials).values(
                    sweep_id=self.id, number=number, point=point, intermediate_values=[]
                )
                if isinstance(job, Cause):
                    connection.execute(row.values(outcome=Status.FAILED, error=job))
                else:
                    job_id = add_job(connection, job, None, sweep_id=self.id)
                    connection.execute(row.values(job_id=job_id))
        return True

    def _finish(self, known: list[Trial]) -> None:
        with self.database.read() as connection:
            best = store.best_trial(connection, self.id, self.spec)
        if best is None:
            with self.database.write() as connection:
                store.stop(connection, self.id, _no_result(self.spec, known))
            return
        job = JobSpec.model_validate(self.spec.job)
        verdict = self._judge(job, best["model_id"])
        with self.database.write() as connection:
            if store.hold(connection, self.id, status=Status.SUCCEEDED, finished_at=Now()):
                notices = promotion.publish(connection, best["model_id"], job.name, verdict)
                is_it = sweeps.c.id == self.id
                earlier = connection.execute(select(sweeps.c.warnings).where(is_it)).scalar_one()
                connection.execute(update(sweeps).where(is_it).values(warnings=earlier + notices))
                log.info("%s: succeeded with %s", self.id, best["model_id"])

    def _judge(self, job: JobSpec, model_id: str) -> promotion.Verdict:
        if isinstance(job.promote, bool):
            return promotion.Verdict(job.promote)
        with self.database.read() as connection:
            document = models.read_json(connection, model_id)
        model = TrainedModel.from_json(document, self.limits)
        return promotion.judge(self.database, job, model, self.limits)


def _trial_job(spec: SweepSpec, params: dict[str, object]) -> JobSpec | Cause:
    """The trial's job, which takes no name, or why these values cannot go together."""
    try:
        return JobSpec.model_validate(trial_of(spec.job, params) | {"name": None, "promote": False})
    except Problem as problem:
        return Cause.model_validate(problem)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        return Cause(code="invalid_request", detail=f"{field}: {first['msg']}.", field=field)


def _no_result(spec: SweepSpec, known: list[Trial]) -> Problem:
    causes = [f" Trial {t.number} failed: {t.error['detail']}" for t in known if t.error]
    detail = f"No trial left a model with a figure for {spec.metric}.{''.join(causes[:1])}"
    return Problem("no_trial_succeeded", detail)
