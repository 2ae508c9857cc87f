"""Jobs from before plans were stored, which is database schema 0003.

Those jobs kept only their spec and model. The frozen samples of that schema hold this module to
the rows that they held out.
"""

from typing import Any

from epochal.model.document import TrainedModel
from epochal.planning.objective import Objective
from epochal.planning.plan import Inputs, Plan
from epochal.planning.rows import Rows, bind_with_targets
from epochal.planning.selection import ColumnUse, hints_of, retyped_columns
from epochal.planning.split import Split, Splitter
from epochal.tables import ColumnType

# Options that such jobs' specs lack, with the values that they ran under.
_THEN = {"transform_target": False, "drop_outliers": False, "refit": False, "extra_splits": False}


def completed_spec(resolved: dict[str, Any], columns: list[ColumnUse]) -> dict[str, Any]:
    """A stored spec with the options that were added since, so that no new default applies."""
    training = resolved.get("training")
    if training is None or "split_as" in training:
        return resolved
    types = {column.name: column.type for column in columns}
    split_by = training.get("split_by")
    split_as = split_by and _split_as(types.get(split_by))
    return resolved | {"training": _THEN | training | {"split_as": split_as}}


def _split_as(column_type: ColumnType | None) -> str:
    """Only dates were split as time."""
    return "time" if column_type == "datetime" else "groups"


def recover_plan(inputs: Inputs, model: TrainedModel) -> Plan:
    spec, table, file = inputs.spec, inputs.table, model.file
    objective, training = Objective.of(model), file.training
    if file.forecaster:  # its split is not one of rows
        return Plan(spec, [], [], objective, file.preprocessing, Split(), file.forecaster)
    columns = bind_with_targets(file.preprocessing, objective, table.columns, hints_of(table))
    split_by = None
    if training.split_by is not None:
        split_by = (table.columns | retyped_columns(spec, table, []) | columns)[training.split_by]
        training = training.model_copy(update={"split_as": _split_as(split_by.type)})
    share = 0 if isinstance(training.validation, str) else training.validation or 0
    splitter = Splitter(training, objective, share, split_by, training.members)
    split = splitter.split(Rows.with_targets(columns, objective, []))
    spec = spec.model_copy(update={"network": model.network.network, "training": training})
    return Plan(spec, [], [], objective, file.preprocessing, split)
