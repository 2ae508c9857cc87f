"""The memory that a job will take, from its first epoch to its exported model."""

from epochal.features.conformal import fitting_bytes
from epochal.planning.job_rows import MOST_SCORED_NUMBERS, JobRows
from epochal.planning.plan import Plan
from epochal.planning.planner import arena_bytes
from gpu_engine.compiler.memory import FLOAT_BYTES

SCORED_NUMBER_BYTES = 28  # the output, and then as a probability before and after calibration
# In checkpoints, in the model's file, and once more as that is checked.
_STORED_WEIGHT_BYTES = 28
_TENSORS_WITH_OPTIMIZER = 3


def memory_of_job(plan: Plan, rows: JobRows, *, on_cpu: bool) -> dict[str, int]:
    """Estimated bytes beside those of its tables, by what takes them."""
    training, outputs = plan.spec.training, plan.objective.outputs
    count = len(rows.training) + len(rows.validation or ()) + len(rows.test or ())
    entries = len(rows.training.all_truths[0])
    row_bytes = plan.preprocessing.row_bytes(rows.training.columns)
    target_bytes = FLOAT_BYTES * sum(truth.size for truth in rows.training.all_truths)
    if training.label_smoothing:
        target_bytes = FLOAT_BYTES * entries * outputs
    copies = 1 if rows.member_masks is None else 2  # each member's rows are copied out
    scored = min(entries * outputs, max(MOST_SCORED_NUMBERS, target_bytes // FLOAT_BYTES))
    has_intervals = rows.holds_rows_out and plan.objective.task == "regression"
    # An ensemble's file drops the optimizer's state, which each member has only until then.
    tensors = max(_TENSORS_WITH_OPTIMIZER, 2 * training.members)
    return {
        "Once encoded, the data": copies * (count * row_bytes + target_bytes),
        "Training this network": arena_bytes(plan, rows.training) if on_cpu else 0,
        "Scoring the held-out rows": SCORED_NUMBER_BYTES * scored * rows.holds_rows_out,
        "Fitting the intervals": fitting_bytes(count, plan.preprocessing.width) * has_intervals,
        "The model": _STORED_WEIGHT_BYTES * plan.summary.parameters * tensors,
    }
