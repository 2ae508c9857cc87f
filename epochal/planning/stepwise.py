"""Which of a job's columns are sequences, and whether it has a target for each step."""

from dataclasses import replace

from epochal.features import steps
from epochal.features.schema import as_sequences
from epochal.planning.objective import from_the_end
from epochal.planning.selection import Selection
from epochal.tables.columns import Arrays
from epochal.tables.matching import find_name
from epochal.tables.summary import summarize_column
from gpu_engine import Flatten, GlobalAvgPool, Gru, Lstm, Network, Reshape, Rnn


def with_sequences(selection: Selection, network: Network | None) -> Selection:
    return _unroll_targets(_vary_as_declared(_as_steps(selection, network), network), network)


def _as_steps(selection: Selection, network: Network | None) -> Selection:
    """To a recurrent first layer, a flat list is a sequence of single numbers."""
    first, *others = (selection.columns[name] for name in selection.features)
    if network is None or others or any(declared.shape for declared in network.inputs or ()):
        return selection
    is_flat = isinstance(first, Arrays) and first.lengths is None and len(first.shape) == 1
    if not is_flat or not isinstance(network.layers[0], Gru | Lstm | Rnn):
        return selection
    assert isinstance(first, Arrays)
    stepped = replace(first, values=first.values[..., None])
    return replace(selection, columns=selection.columns | {first.name: stepped})


def _vary_as_declared(selection: Selection, network: Network | None) -> Selection:
    """An input declared as [null, ...] takes any length, though the data may show only one."""
    columns, features = dict(selection.columns), selection.features
    for declared in (network and network.inputs) or ():
        name = features[0] if len(features) == 1 else find_name(declared.name, features)
        if name and declared.shape and declared.shape[0] is None:
            column = columns[name]
            columns[name] = as_sequences(column) if isinstance(column, Arrays) else column
    return replace(selection, columns=columns)


def _unroll_targets(selection: Selection, network: Network | None) -> Selection:
    """Unroll array targets that vary in length, or that the network answers step by step."""
    columns = selection.columns
    targets = [column for name in selection.targets if isinstance(column := columns[name], Arrays)]
    arrays = [column for name in selection.features if isinstance(column := columns[name], Arrays)]
    if len(targets) < len(selection.targets):
        return selection
    if not _returns_sequence(network):
        if targets[0].lengths is None:
            return selection
        arrays = [column for column in arrays if column.lengths is not None]
    if not arrays:
        return selection
    sequence = min(arrays, key=lambda column: len(steps.misfits(targets[0], column)))
    unrolled = {target.name: steps.unroll(target, sequence) for target in targets}
    summaries = {name: summarize_column(column, []) for name, column in unrolled.items()}
    return replace(
        selection,
        columns=columns | unrolled,
        summaries=selection.summaries | summaries,
        per_step=sequence.name,
    )


def _returns_sequence(network: Network | None) -> bool:
    for layer in from_the_end(network.layers if network else []):
        if isinstance(layer, Gru | Lstm | Rnn):
            return layer.return_sequence
        if isinstance(layer, Flatten | GlobalAvgPool | Reshape):
            break
    return False
