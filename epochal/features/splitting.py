"""Choosing the rows to hold out. The same rows and seed give the same choice in every release."""

import heapq

import numpy as np

from epochal.tables.columns import Array

GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over 0 to 1


def _uniform(count: int, seed: int) -> Array:
    # NumPy promises to keep a bit generator's raw stream, but not what Generator makes of it.
    return np.random.PCG64(seed).random_raw(count) / 2**64


def stratified(strata: Array, share: float, seed: int, keep_each: bool) -> Array:
    """Mark `share` of the rows, evenly over classes or over the range of a number.

    With `keep_each`, every stratum keeps a row to train on.
    """
    count = len(strata)
    held = min(max(1, round(share * count)), count - 1)
    noise = _uniform(2 * count, seed)
    order = np.lexsort((noise[:count], strata))
    # One row at random from each of `held` equal stretches of the sorted rows.
    bounds = np.arange(held + 1) * count // max(held, 1)
    picks = bounds[:-1] + (noise[count : count + held] * np.diff(bounds)).astype(np.intp)
    is_held = np.zeros(count, bool)
    is_held[order[picks]] = True
    return _sparing_each(strata, is_held) if keep_each else is_held


def member_masks(
    strata: Array, share: float, seed: int, keep_each: bool, count: int
) -> list[Array]:
    """Mark `share` of the rows `count` times, as `stratified` does, with the least overlap."""
    rows = len(strata)
    noise = _uniform(2 * rows, seed)
    # Each run of `count` sorted rows is dealt to the members, beginning with a random one.
    ranks = np.lexsort((noise[:rows], strata)).argsort()
    dealt = ranks + (noise[rows:][ranks // count] * count).astype(np.intp)
    within = (ranks // count + 0.5) * GOLDEN % 1
    masks = [(dealt - member) % count + within < share * count for member in range(count)]
    return [_sparing_each(strata, mask) for mask in masks] if keep_each else masks


def folds(strata: Array, seed: int, count: int) -> Array:
    """Each row's fold, from 0. The folds' sizes differ by at most one, also within each class."""
    order = np.lexsort((_uniform(len(strata), seed), strata))
    dealt: Array = order.argsort() % count
    return dealt


def folds_by_group(groups: Array, classes: Array, seed: int, count: int) -> Array:
    """Each row's fold. Whole groups go to the emptiest fold, class by class, the largest first."""
    _, first, codes, sizes = np.unique(groups, True, True, True)
    order = np.lexsort((_uniform(len(sizes), seed), -sizes, classes[first]))
    fold_of_group = np.empty(len(sizes), np.intp)
    loads = [(0, fold) for fold in range(count)]
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, fold_of_group[group] = loads[0]
        heapq.heapreplace(loads, (load + size, loads[0][1]))
    return fold_of_group[codes]


def folds_by_time(times: Array, count: int) -> Array:
    """Each row's period, from 0 to `count`, as equal in size as keeping moments whole allows.

    Rows without a time are in period 0. With too few moments, there are fewer periods.
    """
    has_time = ~np.isnan(times)
    _, codes, sizes = np.unique(times[has_time], return_inverse=True, return_counts=True)
    count, ends = min(count, len(sizes) - 1), np.cumsum(sizes)
    firsts = [0]  # each period's first moment, which leaves a moment for every later period
    for period in range(1, count + 1):
        nearest = np.abs(ends - len(codes) * period / (count + 1)).argmin() + 1
        firsts.append(int(np.clip(nearest, firsts[-1] + 1, len(sizes) - 1 - count + period)))
    periods = np.zeros(len(times), np.intp)
    periods[has_time] = np.searchsorted(firsts, codes, "right") - 1
    return periods


def _sparing_each(strata: Array, is_held: Array) -> Array:
    classes, first = np.unique(strata, return_index=True)
    is_held[first[~np.isin(classes, strata[~is_held])]] = False
    return is_held


def by_group(groups: Array, share: float, seed: int) -> Array:
    """Mark whole groups, in random order, until they come nearest to `share` of the rows."""
    distinct, codes = np.unique(groups, return_inverse=True)
    return _highest(_uniform(len(distinct), seed)[codes], share)


def by_time(seconds: Array, share: float) -> Array:
    """Mark the latest rows. Rows of one moment stay together, and rows without one train."""
    return _highest(np.nan_to_num(seconds, nan=-np.inf), share)


def _highest(ranks: Array, share: float) -> Array:
    distinct, counts = np.unique(ranks, return_counts=True)
    above = len(ranks) - np.cumsum(counts[:-1])
    if not len(above):
        return np.zeros(len(ranks), bool)
    marked: Array = ranks > distinct[np.abs(above - share * len(ranks)).argmin()]
    return marked
