"""Adding intervals, reasons and embeddings to an answer, in blocks of bounded size."""

from dataclasses import replace

import numpy as np

from epochal.features.schema import Columns
from epochal.inference.answers import Addition, RowAnswer
from epochal.inference.embeddings import Embeddings
from epochal.inference.extras import Extras
from epochal.inference.intervals import Intervals
from epochal.inference.reasons import Reasons
from epochal.limits import Limits
from epochal.memory import reserve, stop_if_abandoned
from epochal.model.document import TrainedModel
from epochal.problems import Problem

_NUMBER_BYTES, _WORKING_COPIES = 8, 3


def additions_for(model: TrainedModel, extras: Extras, rows: int, limits: Limits) -> list[Addition]:
    """Refuses what the model cannot give, or not for so many rows."""
    additions: list[Addition] = []
    if extras.interval:
        additions.append(Intervals(model, extras.interval))
    if extras.explain:
        additions.append(reasons := Reasons(model))
        limits.check_explaining(rows, reasons.steps_a_row)
    if extras.layer:
        additions.append(Embeddings(model, extras.layer))
    return additions


@np.errstate(all="ignore")  # an overflow is reported as a Problem instead
def with_additions(
    answer: RowAnswer,
    additions: list[Addition],
    model: TrainedModel,
    columns: Columns,
    limits: Limits,
) -> RowAnswer:
    preprocessing, lengths = model.file.preprocessing, answer.lengths
    entries = len(answer.decoded[0])
    entry_bytes = _NUMBER_BYTES * sum(addition.width for addition in additions)
    limits.check_unpacked(entries * entry_bytes, "With its extras, the answer")
    added = {addition: np.empty((entries, addition.width)) for addition in additions}
    if not entries:
        return replace(answer, additions=added)
    longest = 1 if lengths is None else int(lengths.max())
    blocks = preprocessing.blocks(columns, np.arange(len(answer)), entry_bytes * longest)
    row_bytes = preprocessing.row_bytes(columns) + entry_bytes * longest
    reserve(_WORKING_COPIES * len(blocks[0]) * row_bytes, "Working out the extras")
    start = 0
    for block in blocks:
        stop_if_abandoned()
        part = slice(start, start + (len(block) if lengths is None else int(lengths[block].sum())))
        start = part.stop
        if len(blocks) == 1:  # for a few rows, taking them from each column is most of the time
            examples = preprocessing.encode(columns)
        else:
            examples = preprocessing.encode_rows(columns, block)
        for addition, values in added.items():
            values[part] = addition.compute(examples, [each[part] for each in answer.decoded])
            if not np.isfinite(values[part]).all():
                detail = f"The rows have numbers so large that their {addition.name} overflow."
                raise Problem("out_of_range", detail)
    return replace(answer, additions=added)
