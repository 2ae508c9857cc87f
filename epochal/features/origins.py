"""Which of a network's input numbers come from which column."""

from collections import defaultdict

import numpy as np

from epochal.features.encoders import Encoder, Numbers
from epochal.features.preprocessing import Preprocessing
from epochal.tables.columns import Array

Places = Array | slice  # along the axis that follows the rows


def places_of_columns(preprocessing: Preprocessing) -> dict[str, dict[str, Places]]:
    """For each column: the inputs that it feeds, and its places in each of them."""
    found: dict[str, dict[str, Places]] = defaultdict(dict)
    for each in preprocessing.inputs:
        if each.text or each.shaped:
            found[each.encoders[0].columns[0]][each.name] = slice(None)
            continue
        start = 0
        for encoder in each.encoders:
            origins = _origins(encoder)
            for at, column in enumerate(encoder.columns):
                found[column][each.name] = start + np.flatnonzero(origins == at)
            start += encoder.width
    return found


def _origins(encoder: Encoder) -> Array:
    """For each number that the encoder gives, the place of its column."""
    if not isinstance(encoder, Numbers):
        return np.zeros(encoder.width, np.intp)
    columns = np.arange(len(encoder.columns))
    bins = [len(edges[1:]) for edges in encoder.bins.edges] if encoder.bins else 0
    return np.concatenate([columns, columns[encoder.flagged], np.repeat(columns, bins)])
