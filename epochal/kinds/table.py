"""The usual job: each row of a table has its own target."""

from epochal.evaluation.held_out import HeldOut, no_held_out_rows
from epochal.evaluation.report import Evaluation, evaluate_held_out, evaluate_rows
from epochal.features.fingerprints import MOST_KEPT_ROUGHLY, LearntRows, split_checksum
from epochal.features.preprocessing import Preprocessing
from epochal.features.profile import Profile
from epochal.features.schema import Columns, count_rows
from epochal.inference.additions import additions_for, with_additions
from epochal.inference.answers import RowAnswer
from epochal.inference.extras import NO_EXTRAS, Extras
from epochal.inference.predicting import answer_bound
from epochal.kinds.base import Kind
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import TensorSpec, target_tensors
from epochal.planning.continuation import inherit
from epochal.planning.deciding import check_threshold, with_positive
from epochal.planning.diagnostics import diagnose_rows, repeated_rows
from epochal.planning.extra_splits import with_ids_as_labels
from epochal.planning.job_rows import JobRows
from epochal.planning.objective import Objective, choose_objective
from epochal.planning.plan import Inputs, Plan
from epochal.planning.planner import plan_rows
from epochal.planning.rows import (
    Rows,
    bind_with_targets,
    learnt_share,
    rough_row_hashes,
    row_hashes,
)
from epochal.planning.selection import Selection, hints_of, select, with_class_numbers
from epochal.planning.stepwise import with_sequences
from epochal.planning.weights import read_weights
from epochal.problems import Notice
from epochal.spec.job import JobSpec
from epochal.tables import Table
from epochal.tables.columns import Array
from epochal.tables.hints import Hints
from epochal.training.refitting import needs_refit


class TableKind(Kind):
    def plan(self, inputs: Inputs, test: Array | None = None) -> Plan:
        spec, table, _, base = inputs
        warnings: list[Notice] = []
        if base is None:
            spec = with_ids_as_labels(spec, table)
            selection = self._select(spec, table, warnings)
            objective = choose_objective(spec, selection, warnings)
        else:
            spec, selection, objective = inherit(spec, table, base)
        objective = with_positive(spec, objective.with_quantile_level())
        rows = self._with_targets(selection.columns, selection.features, objective, warnings)
        rows = rows.weighted(read_weights(objective.weight, table.columns, hints_of(table)))
        plan = plan_rows(inputs._replace(spec=spec), selection, objective, rows, warnings, test)
        if spec.threshold:
            check_threshold(plan, JobRows.of(plan, rows, inputs.validation))
        return plan

    def rows(self, plan: Plan, inputs: Inputs) -> JobRows:
        columns, hints = inputs.table.columns, hints_of(inputs.table)
        rows = self._bind(plan.preprocessing, plan.objective, columns, hints, [])
        return JobRows.of(plan, rows, inputs.validation)

    def diagnose(self, plan: Plan, rows: JobRows) -> list[Notice]:
        features = [column.name for column in plan.preprocessing.columns]
        has_masks = rows.member_masks is not None
        found = diagnose_rows(plan.objective, features, rows.training, rows.validation, has_masks)
        is_known = any(notice.code == "duplicate_rows" for notice in found)
        if rows.validation and isinstance(plan.spec.training.validation, str) and not is_known:
            learnt, given = self.learnt_rows(plan, rows, None), rows.validation.columns
            if share := learnt_share(learnt, plan.preprocessing, plan.objective, given):
                found.append(repeated_rows(share))
        return found

    def learnt_rows(self, plan: Plan, rows: JobRows, base: TrainedModel | None) -> LearntRows:
        hashes = row_hashes(plan.preprocessing, plan.objective, rows.training.columns)
        ancestors = base.file.learnt_rows if base else None
        masks = plan.split.member_masks if plan.is_measured else None
        provenance = {
            "roughly": LearntRows.of(
                rough_row_hashes(plan.preprocessing, rows.training.columns),
                rows.training.indices,
                ancestors.roughly if ancestors else None,
                MOST_KEPT_ROUGHLY,
            ),
            "is_complete": ancestors.is_complete if ancestors else base is None,
            "member_split": None if masks is None else split_checksum(hashes, masks),
        }
        return LearntRows.of(hashes, rows.training.indices, ancestors).model_copy(update=provenance)

    def profile(self, plan: Plan, rows: JobRows) -> Profile:
        features = [column.name for column in plan.preprocessing.columns]
        return Profile.fit(rows.training.columns, features, rows.training.indices)

    def answer(
        self,
        model: TrainedModel,
        columns: Columns,
        warnings: list[Notice],
        limits: Limits,
        extras: Extras = NO_EXTRAS,
    ) -> RowAnswer:
        rows = count_rows(columns, model.file.preprocessing.columns[0].name)
        additions = additions_for(model, extras, rows, limits)
        answer = answer_bound(model, columns, warnings, limits)
        return with_additions(answer, additions, model, columns, limits) if additions else answer

    def evaluate(
        self, model: TrainedModel, columns: Columns, hints: Hints, limits: Limits, explain: bool
    ) -> Evaluation:
        warnings: list[Notice] = []
        rows = self._bind(model.file.preprocessing, Objective.of(model), columns, hints, warnings)
        # All rows are answered, so that an error or a warning names the row as the user counts it.
        answer = self.answer(model, rows.columns, warnings, limits)
        return self._evaluate_rows(model, rows, answer, explain)

    def evaluate_held_out(self, model: TrainedModel, plan: Plan, inputs: Inputs) -> Evaluation:
        return evaluate_held_out(self.held_out(model, plan, inputs), self._threshold(model.file))

    def held_out(self, model: TrainedModel, plan: Plan, inputs: Inputs) -> HeldOut:
        if needs_refit(plan):
            raise no_held_out_rows("with `refit`, it trained on them once it had been measured")
        if not plan.is_measured:
            raise no_held_out_rows("the model that it went on from may have trained on them")
        return HeldOut.of(model, self.rows(plan, inputs))

    def output_tensors(self, file: ModelFile) -> list[TensorSpec]:
        return [tensor for target in file.targets for tensor in target_tensors(file, target)]

    def _select(self, spec: JobSpec, table: Table, warnings: list[Notice]) -> Selection:
        selection = with_class_numbers(select(spec, table, warnings), spec)
        return with_sequences(selection, spec.network)

    def _bind(
        self,
        preprocessing: Preprocessing,
        objective: Objective,
        columns: Columns,
        hints: Hints,
        warnings: list[Notice],
    ) -> Rows:
        bound = bind_with_targets(preprocessing, objective, columns, hints)
        features = [column.name for column in preprocessing.columns]
        rows = self._with_targets(bound, features, objective, warnings)
        return rows.weighted(read_weights(objective.weight, columns, hints))

    def _with_targets(
        self, columns: Columns, features: list[str], objective: Objective, warnings: list[Notice]
    ) -> Rows:
        return Rows.with_targets(columns, objective, warnings)

    def _evaluate_rows(
        self, model: TrainedModel, rows: Rows, answer: RowAnswer, explain: bool
    ) -> Evaluation:
        return evaluate_rows(model, rows, answer, self._threshold(model.file), explain)

    def _threshold(self, file: ModelFile) -> float | None:
        return 0.5 if file.task == "classification" else None
