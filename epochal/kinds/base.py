"""What differs between the kinds of job. Other code asks a `Kind`, and need not know which."""

from abc import ABC, abstractmethod
from typing import Any

from epochal.evaluation.held_out import HeldOut, no_held_out_rows
from epochal.evaluation.report import Evaluation
from epochal.features.fingerprints import LearntRows
from epochal.features.profile import Profile
from epochal.features.schema import Columns
from epochal.inference.answers import Answer
from epochal.inference.extras import NO_EXTRAS, Extras
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import TensorSpec
from epochal.planning.job_rows import JobRows
from epochal.planning.plan import Inputs, Plan
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec
from epochal.tables.columns import Array
from epochal.tables.hints import Hints
from epochal.training import folds
from epochal.training.ensemble import Trainer
from epochal.training.fitting import Fitted, fit
from epochal.training.refitting import as_served, refit_spec


class Kind(ABC):
    answers_each_row = True
    """Whether a row's answer depends on that row alone. If not, the model reads whole series."""

    imputes = True
    """Whether a missing input is filled in, rather than refused."""

    @abstractmethod
    def plan(self, inputs: Inputs, test: Array | None = None) -> Plan:
        """Choose every default. `test` marks the rows that a fold sets aside."""

    @abstractmethod
    def rows(self, plan: Plan, inputs: Inputs) -> JobRows:
        """Read the job's data as its plan says. Nothing is decided or fitted here."""

    @abstractmethod
    def answer(
        self,
        model: TrainedModel,
        columns: Columns,
        warnings: list[Notice],
        limits: Limits,
        extras: Extras = NO_EXTRAS,
    ) -> Answer:
        """Answer for columns that were bound to the model's input schema."""

    @abstractmethod
    def evaluate(
        self, model: TrainedModel, columns: Columns, hints: Hints, limits: Limits, explain: bool
    ) -> Evaluation:
        """Score the model on columns that hold its targets too."""

    @abstractmethod
    def evaluate_held_out(self, model: TrainedModel, plan: Plan, inputs: Inputs) -> Evaluation:
        """Score the model on the rows that its plan held out."""

    @abstractmethod
    def output_tensors(self, file: ModelFile) -> list[TensorSpec]:
        """What an answer's `to_tensors` gives."""

    def held_out(self, model: TrainedModel, plan: Plan, inputs: Inputs) -> HeldOut:
        """The rows that its plan held out."""
        raise no_held_out_rows("it is scored on whole series")

    def diagnose(self, plan: Plan, rows: JobRows) -> list[Notice]:
        """Signs in the rows that the model, or its metrics, will mislead."""
        return []

    def train(
        self, plan: Plan, rows: JobRows, base: TrainedModel | None, trainer: Trainer
    ) -> Fitted:
        return fit(plan, rows, base, trainer, self.answers_each_row)

    def as_served(self, refitted: Fitted, measured: Fitted, rows: JobRows) -> Fitted:
        """`rows` are those of the refit."""
        return as_served(refitted, measured)

    def plan_refit(self, plan: Plan, inputs: Inputs, measured: Fitted) -> Plan:
        """The plan of the model that is served, which also trains on the held-out rows."""
        return self.plan(inputs._replace(spec=refit_spec(plan, measured)))

    def answer_without_rows(self, model: TrainedModel, limits: Limits, extras: Extras) -> Answer:
        """For a request that has no inputs at all."""
        detail = "Give the rows as `inputs`, or a stored `dataset`. Only a forecast needs neither."
        raise Problem("invalid_request", detail, field="inputs")

    def learnt_rows(
        self, plan: Plan, rows: JobRows, base: TrainedModel | None
    ) -> LearntRows | None:
        """What a model of this plan will have trained on, if that is rows of a table."""
        return None

    def profile(self, plan: Plan, rows: JobRows) -> Profile | None:
        """How the training rows are spread, if rows to predict for should be spread alike."""
        return None

    def score_fold(self, model: TrainedModel, rows: JobRows) -> dict[str, Any]:
        return folds.score_fold(model, rows)

    def summarize_folds(self, scores: list[dict[str, Any]]) -> dict[str, Any]:
        """If the summary names a `best_fold`, the job's model is that fold's."""
        return folds.summarize_folds(scores)

    def names_likely_output(self, file: ModelFile) -> bool:
        """Whether answers have `likely`, the key or place of each row's largest output."""
        return False

    def epochs(self, spec: JobSpec) -> int:
        """How many each member trains for at most."""
        return spec.training.epochs

    def curve_periods(self, spec: JobSpec) -> dict[str, int]:
        """Further lists beside a curve's points, each with the epochs between its entries."""
        return {}
