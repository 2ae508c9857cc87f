"""A brain.js job is a table job with brain.js's options, its strictness and its `test`."""

from dataclasses import dataclass, replace
from typing import Any

from epochal.evaluation.report import Evaluation
from epochal.features.metrics import json_safe
from epochal.features.schema import Columns
from epochal.features.targets import Values
from epochal.inference.answers import RowAnswer
from epochal.inference.extras import NO_EXTRAS, Extras
from epochal.kinds.brainjs import scoring
from epochal.kinds.brainjs.samples import as_samples, check_numbers
from epochal.kinds.brainjs.translation import translate, with_sizes
from epochal.kinds.table import TableKind
from epochal.limits import Limits
from epochal.model.document import ModelFile, TrainedModel
from epochal.planning.job_rows import JobRows
from epochal.planning.objective import Objective
from epochal.planning.plan import Inputs, Plan
from epochal.planning.rows import Rows
from epochal.planning.selection import Selection, select
from epochal.problems import Notice
from epochal.spec.brainjs import BrainjsOptions
from epochal.spec.job import JobSpec
from epochal.tables import Table
from epochal.tables.columns import Array
from epochal.training.ensemble import Trainer
from epochal.training.fitting import Fitted


@dataclass(frozen=True)
class LikelyAnswer(RowAnswer):
    """For a lone target with several outputs."""

    @property
    def likely(self) -> list[Any]:
        (target,), (values,) = self.targets, self.decoded
        places: list[int] = values.argmax(axis=1).tolist()
        keys = target.keys if isinstance(target, Values) else None
        return [keys[place] for place in places] if keys else places

    def to_lists(self) -> dict[str, list[Any]]:
        return super().to_lists() | {"likely": self.likely}


class BrainjsKind(TableKind):
    imputes = False

    def plan(self, inputs: Inputs, test: Array | None = None) -> Plan:
        inputs.spec.refuse_table_fields("A brain.js job")
        plan = super().plan(translate(inputs), test)
        sized = with_sizes(_options(plan.spec), plan.preprocessing.width, plan.objective.outputs)
        return replace(plan, spec=plan.spec.model_copy(update={"brainjs": sized}))

    def diagnose(self, plan: Plan, rows: JobRows) -> list[Notice]:
        return []

    def train(
        self, plan: Plan, rows: JobRows, base: TrainedModel | None, trainer: Trainer
    ) -> Fitted:
        fitted = super().train(plan, rows, base, trainer)
        return fitted.with_metrics(fitted.metrics | {"iterations": fitted.metrics["epochs"]})

    def score_fold(self, model: TrainedModel, rows: JobRows) -> dict[str, Any]:
        assert rows.test is not None
        score = _test(model, rows.test)
        test = score.model_dump(exclude_unset=True, exclude={"misclasses"})
        test["misclassified"] = len(score.misclasses or [])
        return super().score_fold(model, rows) | json_safe(
            {"test": test, "test_error": score.error}
        )

    def summarize_folds(self, scores: list[dict[str, Any]]) -> dict[str, Any]:
        best = min(reversed(scores), key=lambda fold: fold["test"]["error"])
        stats = scoring.pooled([fold["test"] for fold in scores])
        return super().summarize_folds(scores) | {"stats": stats, "best_fold": best["fold"]}

    def answer(
        self,
        model: TrainedModel,
        columns: Columns,
        warnings: list[Notice],
        limits: Limits,
        extras: Extras = NO_EXTRAS,
    ) -> RowAnswer:
        check_numbers(columns[name] for name in model.file.feature_names)
        answer = super().answer(model, columns, warnings, limits, extras)
        return LikelyAnswer(**vars(answer)) if self.names_likely_output(model.file) else answer

    def names_likely_output(self, file: ModelFile) -> bool:
        target, *others = file.targets
        return not others and isinstance(target, Values) and target.outputs > 1

    def epochs(self, spec: JobSpec) -> int:
        return _options(spec).iterations

    def curve_periods(self, spec: JobSpec) -> dict[str, int]:
        options = _options(spec)
        log = {"log": options.logPeriod} if options.log else {}
        return {"callbacks": options.callbackPeriod} | log

    def _select(self, spec: JobSpec, table: Table, warnings: list[Notice]) -> Selection:
        return select(spec, table, warnings)

    def _with_targets(
        self, columns: Columns, features: list[str], objective: Objective, warnings: list[Notice]
    ) -> Rows:
        samples = as_samples(columns, features, objective.targets)
        return Rows.with_targets(samples, objective, warnings)

    def _evaluate_rows(
        self, model: TrainedModel, rows: Rows, answer: RowAnswer, explain: bool
    ) -> Evaluation:
        evaluation, test = super()._evaluate_rows(model, rows, answer, explain), _test(model, rows)
        fields = {name: getattr(test, name) for name in test.model_fields_set}
        return scoring.BrainjsEvaluation(**dict(evaluation), **fields)

    def _threshold(self, file: ModelFile) -> float:
        return _options(file).binaryThresh


def _options(holder: JobSpec | ModelFile) -> BrainjsOptions:
    assert holder.brainjs is not None
    return holder.brainjs


def _test(model: TrainedModel, rows: Rows) -> scoring.Score:
    objective, examples = Objective.of(model), rows.inputs(model.file.preprocessing)
    (inputs,), targets = examples.inputs.values(), rows.outputs(objective, (objective.outputs,))
    outputs = model.network.predict(examples)
    return scoring.score(inputs, targets, outputs, _options(model.file).binaryThresh)
