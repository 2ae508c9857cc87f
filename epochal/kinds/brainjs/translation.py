"""A job's `brainjs` field, turned into the network and training that planning works with."""

from dataclasses import replace
from typing import Any

from epochal.kinds.brainjs.samples import check_numbers
from epochal.planning.objective import Objective
from epochal.planning.plan import Inputs
from epochal.planning.selection import Selection, select
from epochal.problems import Problem
from epochal.spec.brainjs import BrainjsOptions
from epochal.spec.job import JobSpec, TrainingSpec
from epochal.tables import Table
from epochal.tables.matching import find_name


def translate(inputs: Inputs) -> Inputs:
    """Fill in all that the options decide."""
    spec, table, _, base = inputs
    given = spec.brainjs or BrainjsOptions()
    if base is None:
        spec, options = _first_run(spec, given, table)
    else:
        options = _laid_over(given, base.file.brainjs)
        # The options may change the activation. All that the weights' shapes depend on stays.
        outputs = Objective.of(base).outputs
        network = options.network(options.hiddenLayers or [], outputs)
        base = replace(base, members=[replace(base.network, network=network)])
    # brain.js's seed is for the weights alone, so that jobs with any seed have the same folds.
    training = TrainingSpec(**options.training(), split_seed=0 if spec.folds else None)
    decided = {
        "brainjs": options,
        "network": options.network(options.hiddenLayers or [], None),
        "training": training,
        "device": "cpu" if (options.mode, spec.device) == ("cpu", "auto") else spec.device,
    }
    return inputs._replace(spec=spec.model_copy(update=decided), base=base)


def _first_run(
    spec: JobSpec, given: BrainjsOptions, table: Table
) -> tuple[JobSpec, BrainjsOptions]:
    decided: dict[str, Any] = {"preprocess": "none"}
    if spec.features is None and spec.target is None and find_name("input", table.columns):
        # As in brain.js, a sample's other members mean nothing.
        others = table.columns.keys() - {find_name(n, table.columns) for n in ("input", "output")}
        decided["ignore"] = sorted(others.union(spec.ignore))
    if spec.target is None:  # an object that holds text was read as a column for each member
        check_numbers(c for c in table.columns.values() if c.name.startswith(("input.", "output.")))
    selection = select(spec.model_copy(update=decided), table, [])
    checked = selection.features + ([] if spec.target else selection.targets)
    check_numbers(selection.columns[name] for name in checked)
    types = {selection.columns[name].type for name in selection.targets}
    has_labels = bool(types & {"category", "boolean", "text", "tags"})
    decided["task"] = spec.task or ("classification" if has_labels else "regression")
    if given.hiddenLayers is None:
        given = given.model_copy(update={"hiddenLayers": [max(3, _width(selection) // 2)]})
    return spec.model_copy(update=decided), given


def _width(selection: Selection) -> int:
    all_values = (selection.columns[name].values for name in selection.features)
    return sum(values[:1].size for values in all_values if values is not None)


def _laid_over(given: BrainjsOptions, stored: BrainjsOptions | None) -> BrainjsOptions:
    if stored is None:
        detail = (
            "The model in `from_model` is not a brain.js model. Go on with `training`, or first "
            "export it with format=brainjs and import that."
        )
        raise Problem("conflicting_fields", detail, field="brainjs")
    if given.hiddenLayers not in (None, stored.hiddenLayers):
        detail = f"The model in `from_model` has the hidden layers {stored.hiddenLayers}."
        raise Problem("conflicting_fields", detail, field="brainjs.hiddenLayers")
    return stored.model_copy(update=given.model_dump(exclude_unset=True, exclude={"hiddenLayers"}))


def with_sizes(options: BrainjsOptions, inputs: int, outputs: int) -> BrainjsOptions:
    """Put in the data's widths, and refuse any other that was declared."""
    sizes = {"inputSize": inputs, "outputSize": outputs}
    for name, size in sizes.items():
        if (declared := getattr(options, name)) not in (0, size):
            detail = f"`{name}` is {declared}, and the data has {size}."
            raise Problem("unfit_network", detail, field=f"brainjs.{name}")
    return options.model_copy(update=sizes)
