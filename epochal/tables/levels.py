"""A column's distinct labels, with the spellings of one label counted as one."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from epochal.tables.columns import Array, Scalars
from epochal.tables.spelling import MISSING_LABELS, MISSING_VALUES, PAIR_OF, TRUTH, label_key

MISSING, UNSEEN = -1, -2


@dataclass(frozen=True)
class Levels:
    """`labels` are each level's commonest spelling, in the order of `counts`, largest first."""

    labels: list[str]
    counts: list[int]
    match_case: bool
    merged: tuple[str, str] | None  # an example of two spellings taken for one label


def find_levels(column: Scalars) -> Levels:
    codes, labels = column.labels()
    counts = dict(zip(labels, np.bincount(codes, minlength=len(labels)).tolist(), strict=True))
    gaps = {"", *column.notation.gaps}
    present = [label for label in labels if label not in gaps]
    if column.type == "boolean":
        present = [label for label in present if label_key(label) in TRUTH]

    groups = _group(present, column.type == "boolean", match_case=False)
    match_case = column.type != "boolean" and _case_matters(groups)
    if match_case:
        groups = _group(present, truth=False, match_case=True)
    usual = _usual_spellings(groups, counts) if column.type == "boolean" else set()
    for spellings in groups:
        spellings.sort(key=lambda label: (label not in usual, -counts[label], label))
    totals = {group[0]: sum(counts[label] for label in group) for group in groups}
    ranked = sorted(totals, key=lambda label: (-totals[label], label.casefold()))
    merged = next(((group[0], group[1]) for group in groups if len(group) > 1), None)
    return Levels(ranked, [totals[label] for label in ranked], match_case, merged)


def _usual_spellings(groups: list[list[str]], counts: dict[str, int]) -> set[str]:
    """Those of the commonest pair of truth words, so that true is not answered beside 0."""
    pairs = {label: PAIR_OF[label_key(label)] for group in groups for label in group}
    rows: Counter[tuple[str, str]] = Counter()
    for label, pair in pairs.items():
        rows[pair] += counts[label]
    return {
        label for label, pair in pairs.items() if pair == max(sorted(rows), key=rows.__getitem__)
    }


def _group(labels: list[str], truth: bool, match_case: bool) -> list[list[str]]:
    groups: defaultdict[object, list[str]] = defaultdict(list)
    for label in labels:
        key = label_key(label, match_case)
        groups[TRUTH.get(key) if truth else key].append(label)
    return list(groups.values())


def _case_matters(groups: list[list[str]]) -> bool:
    """Whether case is the meaning, as among letters (a, A, b, B, ...) or genotypes (AA, Aa, aa)."""
    short = [group for group in groups if len(group) > 1 and len(group[0]) <= 2]
    return len(short) > 3 or len(groups) == len(short) == 1


class LevelIndex:
    """Finds which of the known labels a cell spells."""

    def __init__(self, labels: list[str], match_case: bool) -> None:
        self._match_case = match_case
        self._index = {label_key(label, match_case): at for at, label in enumerate(labels)}
        truths = [TRUTH.get(label_key(label)) for label in labels]
        if len(labels) == 2 and set(truths) == {0, 1}:
            synonyms = {word: truths.index(truth) for word, truth in TRUTH.items()}
            self._index = dict.fromkeys(MISSING_VALUES, MISSING) | synonyms
        self._as_spelt = {label: self.find(label) for label in labels}

    def look_up(self, column: Scalars) -> Array:
        """Return each row's level, MISSING or UNSEEN."""
        codes, labels = column.labels()
        known = self._as_spelt
        levels = [known[label] if label in known else self.find(label) for label in labels]
        return np.array(levels, np.intp)[codes]

    def find(self, label: str) -> int:
        absent = MISSING if label.casefold() in MISSING_LABELS else UNSEEN
        return self._index.get(label_key(label, self._match_case), absent)


def label_at(column: Scalars, row: int) -> str:
    return column.take(np.array([row])).labels()[1][0]
