"""Finding the columns that a model or a job names among those that the data has."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from epochal.problems import Problem
from epochal.tables.spelling import label_key, nearest, quote


def match_columns(wanted: Collection[str], given: Collection[str]) -> dict[str, str]:
    """Map each wanted name that can be found to its name in the data.

    A name without an exact match may differ in case or spacing, if that leaves no doubt. No column
    of the data stands for two wanted ones.
    """
    matches = {name: name for name in wanted if name in given}
    if len(matches) == len(wanted):
        return matches
    spare = _by_key(name for name in given if name not in matches)
    for key, names in _by_key(name for name in wanted if name not in matches).items():
        if len(names) == len(spare[key]) == 1:
            matches[names[0]] = spare[key][0]
    return matches


def require_columns(
    wanted: Collection[str], given: Collection[str], row: int | None = None
) -> dict[str, str]:
    """As `match_columns`, but a column that cannot be found is refused."""
    matches = match_columns(wanted, given)
    if len(matches) == len(wanted):
        return matches
    name = next(name for name in wanted if name not in matches)
    where = "The data" if row is None else f"Row {row}"
    advice = nearest(name, set(given) - set(matches.values()))
    detail = f"{where} has no column {quote(name)}, which the model needs (a value may be null)."
    raise Problem("missing_column", f"{detail} {advice}".strip(), row=row, column=name)


def find_name(name: str, given: Collection[str]) -> str | None:
    return match_columns([name], given).get(name)


def _by_key(names: Iterable[str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[label_key(name)].append(name)
    return groups
