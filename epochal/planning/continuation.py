"""`from_model`: a job takes over everything that the model's weights depend on."""

from typing import Any

from epochal.features.fingerprints import split_checksum
from epochal.features.targets import Classes
from epochal.model.document import ModelFile, TrainedModel
from epochal.planning.job_rows import rows_of_dataset
from epochal.planning.objective import Objective
from epochal.planning.plan import Inputs
from epochal.planning.rows import Rows, bind_with_targets, learnt_share, row_hashes
from epochal.planning.selection import ColumnUse, Selection, Use, hints_of, resolve, resolve_all
from epochal.planning.split import Split, Splitter
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables import Table
from epochal.tables.matching import find_name, require_columns
from epochal.tables.spelling import label_key, quote
from epochal.tables.values import as_text
from gpu_engine import Model
from gpu_engine.definition.losses import rule_of


def inherit(
    spec: JobSpec, table: Table, base: TrainedModel
) -> tuple[JobSpec, Selection, Objective]:
    file = base.file
    inherited = {
        name: getattr(file, name) for name in {"weight", "threshold"} - spec.model_fields_set
    }
    if (weight := inherited.get("weight")) and find_name(weight, table.columns) is None:
        detail = (
            f"The model in `from_model` weighs its rows by {quote(weight)}, which this data lacks. "
            "Add the column, or set `weight` to null."
        )
        raise Problem("missing_column", detail, field="weight", column=weight)
    if inherited.get("threshold") and _has_other_positive(spec, file):
        detail = (
            "The `threshold` of the model in `from_model` is for the other class. With this "
            "`positive`, give a `threshold` too, or null."
        )
        raise Problem("conflicting_fields", detail, field="threshold")
    spec = spec.model_copy(update=inherited | {"training": _inherit_training(spec.training, file)})
    selection, objective = _inherit_columns(spec, table, file, base.network)
    spec = spec.model_copy(update={"preprocess": file.preprocess, "bins": file.bins})
    return spec, selection, objective


def _has_other_positive(spec: JobSpec, base: ModelFile) -> bool:
    target = base.targets[0]
    if spec.positive is None or not isinstance(target, Classes):
        return False
    place = target.index.find(as_text(spec.positive))
    return place >= 0 and place != target.positive


def hold_out_new_rows(
    inputs: Inputs, splitter: Splitter, split: Split, rows: Rows, warnings: list[Notice]
) -> Split | None:
    """The split, narrowed to rows that no ancestor trained on. None if that cannot be done."""
    assert inputs.base is not None
    learnt, preprocessing = inputs.base.file.learnt_rows, inputs.base.file.preprocessing
    objective = splitter.objective
    if not splitter.share:  # a dataset validates, and is trusted unless it is known to be learnt
        if learnt is None or inputs.validation is None:
            return split
        validation = rows_of_dataset(inputs.validation, preprocessing, objective)
        if not (share := learnt_share(learnt, preprocessing, objective, validation.columns)):
            return split
        cause = f"trained on {share:.0%} of the validation dataset, or on near copies"
    elif learnt is None or not learnt.is_complete:
        cause = "does not record all the rows that it trained on"
    else:
        hashes, masks = row_hashes(preprocessing, objective, rows.columns), split.member_masks
        if masks is not None and learnt.member_split == split_checksum(hashes, masks):
            return split  # each member goes on without the rows that it never saw
        is_old = learnt.may_include(hashes)
        if learnt_share(learnt, preprocessing, objective, rows.columns, among=~is_old):
            cause = "trained on rows that are here again, rounded or with other targets"
        elif narrowed := splitter.without(split, rows, is_old):
            return narrowed
        else:
            cause = "trained on all or nearly all of the rows that could be held out"
    detail = (
        f"No metrics are reported, since they could flatter: the model in `from_model` {cause}. "
        "Give `training.validation` a dataset of rows that are new to it."
    )
    warnings.append(Notice(code="no_unseen_rows", detail=detail))
    return None


def _inherit_training(given: TrainingSpec, base: ModelFile) -> TrainingSpec:
    """Lay the options that were given over the model's own."""
    options: dict[str, Any] = dict(base.training)
    if "epochs" in given.model_fields_set:
        options["patience"] = None  # epochs that were asked for all run
    if "split_by" in given.model_fields_set or base.training.split_as is None:
        del options["split_as"], options["refit"]  # their defaults follow from the column
    if given.class_weight is not None:
        options["calibrate"] = True
    for name in given.model_fields_set:
        if getattr(given, name) is not None or name not in ("loss", "validation"):
            options[name] = getattr(given, name)
    if "split_by" not in given.model_fields_set and not _is_share(options["validation"]):
        options |= {"split_by": None, "refit": given.refit}
    return TrainingSpec(**options)


def _is_share(validation: float | str | None) -> bool:
    return not isinstance(validation, str) and bool(validation)


def _inherit_columns(
    spec: JobSpec, table: Table, base: ModelFile, network: Model
) -> tuple[Selection, Objective]:
    features = base.feature_names
    targets = [target.column.name for target in base.targets]
    weight = None if spec.weight is None else resolve(spec.weight, table, "weight")
    objective = Objective(
        base.task, spec.training.loss or network.loss, base.targets, base.per_step, weight
    )
    _check_unchanged(spec, base, network, objective)
    bound = bind_with_targets(base.preprocessing, objective, table.columns, hints_of(table))
    resolve_all(spec.ignore, table, "ignore")

    split_by = spec.training.split_by
    if split_by and split_by not in bound:
        split_by = resolve(split_by, table, "training.split_by")
    uses: dict[str, Use] = {split_by or "": "split", weight or "": "weight"}
    names = require_columns(bound, table.columns)
    uses |= {names[name]: "feature" if name in features else "target" for name in bound}
    columns = table.columns | bound
    shown = table.columns if base.per_step else columns
    report = [
        ColumnUse(name=name, type=shown[name].type, use=uses.get(name, "ignored"))
        for name in table.columns
    ]
    return Selection(columns, {}, targets, features, split_by, report, base.per_step), objective


def _check_unchanged(spec: JobSpec, base: ModelFile, network: Model, objective: Objective) -> None:
    def keys(names: str | list[str]) -> list[str]:
        return [label_key(name) for name in ([names] if isinstance(names, str) else names)]

    types = {label_key(column.name): column.type for column in base.schema_with_targets()}
    features = keys(base.feature_names)
    given_network = spec.network and spec.network.with_outputs(objective.outputs)
    is_same = {
        "target": spec.target is None
        or keys(spec.target) == keys([target.column.name for target in base.targets]),
        "features": spec.features is None or set(keys(spec.features)) == set(features),
        "ignore": not types.keys() & keys(spec.ignore),
        "columns": all(
            types.get(label_key(name), new) == new for name, new in spec.columns.items()
        ),
        "bins": spec.bins in (None, base.bins),
        "training.members": spec.training.members == len(base.networks),
        "training.transform_target": spec.training.transform_target
        == base.training.transform_target,
        "task": spec.task in (None, base.task),
        "preprocess": "preprocess" not in spec.model_fields_set
        or spec.preprocess == base.preprocess,
        "network": given_network in (None, network.network),
        "training.loss": objective.loss == network.loss
        or not (rule_of(objective.loss).link or rule_of(network.loss).link),
    }
    if field := next((field for field, same in is_same.items() if not same), None):
        raise Problem(
            "conflicting_fields",
            f"`{field}` differs from that of the model in `from_model`, whose weights depend on "
            "it. Leave it out, or train a new model.",
            field=field,
        )
