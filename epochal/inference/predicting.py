"""Running a model on columns, in blocks of bounded size."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np

from epochal.features import steps
from epochal.features.schema import Columns, count_rows
from epochal.inference.answers import RowAnswer
from epochal.limits import Limits
from epochal.memory import reserve, stop_if_abandoned
from epochal.model.document import TrainedModel
from epochal.problems import Notice, Problem
from epochal.tables.columns import Array

_ANSWERED_NUMBER_BYTES = 10  # a float, and the marks of its checks
_DECODING_BYTES = 16
_ENCODING_COPIES = 2
_BLOCKS_AT_ONCE = 2  # one is encoded while the other is in the network


@np.errstate(all="ignore")  # an overflow is reported as a Problem instead
def answer_bound(
    model: TrainedModel, columns: Columns, warnings: list[Notice], limits: Limits
) -> RowAnswer:
    """Answer for columns that were bound to the model's."""
    file = model.file
    lengths = steps.lengths_of(columns[file.per_step]) if file.per_step else None
    decoded = _predict_in_blocks(model, columns, lengths, limits)
    warnings += file.preprocessing.check(columns)
    for values in decoded:
        if np.count_nonzero(np.isfinite(values)) < values.size:
            entry = int(np.isfinite(values).all(axis=1).argmin())
            row = 1 + (entry if lengths is None else steps.row_of(entry, lengths))
            detail = f"Row {row} has numbers so large that the network's answer overflows."
            raise Problem("out_of_range", detail, row=row)
    return RowAnswer(file.task, file.targets, decoded, warnings, lengths, columns)


def _predict_in_blocks(
    model: TrainedModel, columns: Columns, lengths: Array | None, limits: Limits
) -> list[Array]:
    preprocessing = model.file.preprocessing
    rows = count_rows(columns, preprocessing.columns[0].name)
    entries = rows if lengths is None else int(lengths.sum())
    outputs = sum(target.outputs for target in model.file.targets)
    limits.check_unpacked(_ANSWERED_NUMBER_BYTES * entries * outputs, "The answer")
    longest = 1 if lengths is None else int(lengths.max(initial=1))
    decoding_bytes = _DECODING_BYTES * outputs * longest
    first, *others = blocks = preprocessing.blocks(columns, np.arange(rows), decoding_bytes)
    block_bytes = len(first) * (preprocessing.row_bytes(columns) + decoding_bytes)
    limits.check_unpacked(block_bytes, "Once encoded, the data")
    reserve(block_bytes * _ENCODING_COPIES * min(len(blocks), _BLOCKS_AT_ONCE), "Encoding the data")
    if not others:
        return model.predict(preprocessing.encode(columns))

    @np.errstate(all="ignore")
    def predict(block: Array) -> list[Array]:
        stop_if_abandoned()
        return model.predict(preprocessing.encode_rows(columns, block))

    decoded: list[Array] = []
    context, start = copy_context(), 0  # which has the account of memory
    with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
        for parts in pool.map(
            lambda block: context.copy().run(predict, block), blocks, buffersize=_BLOCKS_AT_ONCE
        ):
            decoded = decoded or [np.empty((entries, each.shape[1]), each.dtype) for each in parts]
            for whole, part in zip(decoded, parts, strict=True):
                whole[start : start + len(part)] = part
            start += len(parts[0])
    return decoded
