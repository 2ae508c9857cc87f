"""Whether a job's model takes over its name: always, never, or if it wins a contest."""

from dataclasses import dataclass
from typing import Self

from sqlalchemy import Connection, select

from epochal.app.database.connection import Database
from epochal.app.database.schema import jobs
from epochal.app.datasets import store as datasets
from epochal.app.models import names, store
from epochal.app.models.compatibility import why_incompatible
from epochal.app.models.store import ModelView
from epochal.app.references import referred_to_by
from epochal.evaluation.comparison import judged_like, why_not_better
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.pipeline import evaluate, share_learnt, share_to_learn
from epochal.planning.plan import Inputs, Plan
from epochal.planning.selection import hints_of
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec, listed_ids
from epochal.tables import Table
from epochal.tables.matching import require_columns

_NEEDED = ("target", "feature", "time", "series")
_TOO_LATE = "That one began to serve too late to be scored."


@dataclass(frozen=True)
class Verdict:
    promote: bool
    reason: str = ""  # given as a warning if the model does not serve
    rival_id: str | None = None  # the serving model that was beaten
    force: bool = False  # whether its columns may differ from the serving model's


def check_contest(database: Database, plan: Plan, inputs: Inputs, limits: Limits) -> None:
    """Refuse a job whose contest could not be held, or not fairly, once it has trained."""
    spec, contest = plan.spec, plan.spec.promote
    if isinstance(contest, bool):
        return
    if spec.name is None:
        detail = "A model is promoted under its name. Give the job a `name`."
        raise Problem("conflicting_fields", detail, field="promote")
    if contest.dataset is None:
        return
    known = plan.metric_names
    if contest.metric not in (None, *known):
        detail = f"This job is not measured by {contest.metric}. It has: {', '.join(known)}."
        raise Problem("conflicting_fields", detail, field="promote.metric")
    with referred_to_by("promote.dataset"):
        with database.read() as connection:
            table = datasets.load(connection, contest.dataset)
            rival = _Rival.load(connection, spec.name, limits)
        require_columns([each.name for each in plan.columns if each.use in _NEEDED], table.columns)
        is_same = contest.dataset in spec.dataset_ids
        _check_unlearnt("This job trains", 1 if is_same else share_to_learn(plan, inputs, table))
        if rival:
            rival.check_unlearnt(contest.dataset, table)


@dataclass(frozen=True)
class _Rival:
    """The version that serves."""

    id: str
    model: TrainedModel
    dataset_ids: list[str]  # what it trained on, as long as its job is kept

    @classmethod
    def load(cls, connection: Connection, name: str, limits: Limits) -> Self | None:
        if (model_id := names.serving_id(connection, name)) is None:
            return None
        model = TrainedModel.from_json(store.read_json(connection, model_id), limits)
        spec = connection.scalar(select(jobs.c.spec).where(jobs.c.model_id == model_id)) or {}
        return cls(model_id, model, listed_ids(spec.get("dataset")))

    def check_unlearnt(self, dataset_id: str, table: Table) -> None:
        try:
            share = 1 if dataset_id in self.dataset_ids else share_learnt(self.model, table)
        except Problem:  # it cannot read these rows, which scoring it will report
            return
        _check_unlearnt("The serving version trained", share)


def _check_unlearnt(who_trains: str, share: float) -> None:
    if share:
        detail = (
            f"{who_trains} on {share:.0%} of the rows in `promote.dataset`, or on the same rows "
            "rounded or with other targets. A contest there would reward learning them by heart. "
            "Give a dataset that is new to both versions."
        )
        raise Problem("trained_on_dataset", detail)


def judge(database: Database, spec: JobSpec, model: TrainedModel, limits: Limits) -> Verdict:
    """This may score two models, so call it outside a transaction."""
    contest = spec.promote
    if isinstance(contest, bool):
        return Verdict(contest)
    if contest.dataset is None:
        return Verdict(True, force=contest.force)
    try:
        with database.read() as connection:
            if (rival := _Rival.load(connection, str(spec.name), limits)) is None:
                return Verdict(False, _TOO_LATE)
            table = datasets.load(connection, contest.dataset)
        if _question(model) != _question(rival.model):
            return Verdict(False, "The two have different targets, tasks or horizons.")
        # Another version may have come to serve since the job was accepted.
        rival.check_unlearnt(contest.dataset, table)
        _check_unlearnt("This version trained", share_learnt(model, table))
        new, old = (
            evaluate(each, table.columns, hints_of(table), limits, explain=False)
            for each in (model, judged_like(rival.model, model.file))
        )
    except Problem as problem:
        return Verdict(False, f"The two could not be scored. {problem.detail}")
    if reason := why_not_better(new, old, model.file.task, contest.metric):
        return Verdict(False, reason)
    return Verdict(True, rival_id=rival.id, force=contest.force)


def _question(model: TrainedModel) -> object:
    """What two models must share for their scores to be comparable."""
    file = model.file
    widths = [target.outputs for target in file.targets] if file.task == "regression" else None
    horizon = file.forecaster.horizon if file.forecaster else None
    return file.task, model.describe().target, widths, horizon


def publish(
    connection: Connection, model_id: str, name: str | None, verdict: Verdict
) -> list[Notice]:
    """Make a stored model the name's next version, and warn if it does not serve."""
    if name is None:
        return []
    model = store.give_name(connection, model_id, name)
    if model.serving:
        return []
    reason = verdict.reason
    if verdict.promote and not (reason := _objection(model, store.get(connection, name), verdict)):
        names.serve(connection, name, model_id)
        return []
    sentences = [
        f"This is version {model.version} of {name!r}, and another version is serving.",
        reason,
        f"Ask for '{name}:{model.version}', or promote it with PUT /models/{{name}}/serving.",
    ]
    return [Notice(code="not_serving", detail=" ".join(filter(None, sentences)))]


def _objection(model: ModelView, serving: ModelView, verdict: Verdict) -> str:
    if verdict.rival_id not in (None, serving.id):
        return _TOO_LATE
    is_guess = any(warning.code == "no_better_than_guess" for warning in model.warnings)
    if is_guess and verdict.rival_id is None:  # a contest that it won has shown otherwise
        return "It is no better than a guess."
    return "" if verdict.force else why_incompatible(model, serving)
