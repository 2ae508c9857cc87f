"""Whether a job's model takes over its name: always, never, or if it wins a contest."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from epochal.app.database.connection import Database
from epochal.app.datasets import store as datasets
from epochal.app.models import names, store
from epochal.app.references import referred_to_by
from epochal.kinds import kind_of_model
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.pipeline import evaluate
from epochal.planning.plan import Plan
from epochal.planning.selection import hints_of
from epochal.problems import Notice, Problem
from epochal.spec.job import Contest, JobSpec
from epochal.tables import Table
from epochal.tables.matching import require_columns

# The metrics that decide, in order, each with the sign that makes a larger score better.
_CRITERIA = {"classification": {"accuracy": 1, "log_loss": -1}, "regression": {"rmse": -1}}
_NEEDED = ("target", "feature", "time", "series")
_TOO_LATE = "That one began to serve too late to be scored."


@dataclass(frozen=True)
class Verdict:
    promote: bool
    reason: str = ""  # given as a warning if the model does not serve
    rival_id: str | None = None  # the serving model that was beaten


def check_contest(connection: Connection, plan: Plan) -> None:
    """Refuse a job whose contest could not be held once it has trained."""
    spec = plan.spec
    if not isinstance(spec.promote, Contest):
        return
    if spec.name is None:
        detail = "A model is promoted under its name. Give the job a `name`."
        raise Problem("conflicting_fields", detail, field="promote")
    with referred_to_by("promote.dataset"):
        present = [column.name for column in datasets.get(connection, spec.promote.dataset).columns]
        require_columns([each.name for each in plan.columns if each.use in _NEEDED], present)


def judge(database: Database, spec: JobSpec, model: TrainedModel, limits: Limits) -> Verdict:
    """This may score two models, so call it outside a transaction."""
    if not isinstance(spec.promote, Contest):
        return Verdict(spec.promote is True)
    try:
        with database.read() as connection:
            if (rival_id := names.serving_id(connection, str(spec.name))) is None:
                return Verdict(False, _TOO_LATE)
            rival_file = store.read_json(connection, rival_id)
            table = datasets.load(connection, spec.promote.dataset)
        rival = TrainedModel.from_json(rival_file, limits)
        if _question(model) != _question(rival):
            return Verdict(False, "The two have different targets or tasks.")
        new, old = (_metrics(each, table, limits) for each in (model, rival))
    except Problem as problem:
        return Verdict(False, f"The two could not be scored. {problem.detail}")
    for name, sign in _CRITERIA[model.file.task].items():
        if new[name] is None or old[name] is None:
            return Verdict(False, f"The {name} of one of them is not finite.")
        if sign * new[name] > sign * old[name]:
            return Verdict(True, _TOO_LATE, rival_id)
        if new[name] != old[name]:
            return Verdict(False, f"Its {name} is {new[name]:.6g}, against {old[name]:.6g}.")
    return Verdict(False, "The two score the same.")


def _question(model: TrainedModel) -> object:
    """What two models must share for their scores to be comparable."""
    file = model.file
    widths = [target.outputs for target in file.targets] if file.task == "regression" else None
    return file.task, model.describe().target, widths, kind_of_model(file).answers_each_row


def _metrics(model: TrainedModel, table: Table, limits: Limits) -> dict[str, Any]:
    return evaluate(model, table.columns, hints_of(table), limits, explain=False).metrics


def publish(
    connection: Connection, model_id: str, name: str | None, verdict: Verdict
) -> list[Notice]:
    """Make a stored model the name's next version, and warn if it does not serve."""
    if name is None:
        return []
    is_current = verdict.rival_id in (None, names.serving_id(connection, name, lock=True))
    model = store.give_name(connection, model_id, name, verdict.promote and is_current)
    if model.serving:
        return []
    sentences = [
        f"This is version {model.version} of {name!r}, and another version is serving.",
        verdict.reason,
        f"Ask for '{name}:{model.version}', or promote it with PUT /models/{{name}}/serving.",
    ]
    return [Notice(code="not_serving", detail=" ".join(filter(None, sentences)))]
