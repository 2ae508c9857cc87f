"""Whether the callers of one version could call another in its place."""

from epochal.model.document import ModelSummary
from epochal.tables.spelling import quote

_MOST_NAMED = 5


def why_incompatible(new: ModelSummary, serving: ModelSummary) -> str:
    """A sentence that names the differences, or the empty string if there are none."""
    ours, theirs = (
        {column.name: (column.type, column.shape) for column in model.inputs}
        for model in (new, serving)
    )
    inputs = {
        "also needs": [name for name in ours if name not in theirs],
        "does not read": [name for name in theirs if name not in ours],
        "has another type or shape for": [n for n in ours if theirs.get(n, ours[n]) != ours[n]],
    }
    differences = [
        f"{verb} {', '.join(map(quote, names[:_MOST_NAMED]))}"
        for verb, names in inputs.items()
        if names
    ]
    if _question(new) != _question(serving):
        differences.insert(0, f"is a {_question(new)} rather than a {_question(serving)}")
    if not differences:
        return ""
    return (
        f"Compared with the serving version, it {' and '.join(differences)}, which may break "
        "callers. It serves only with `force`."
    )


def _question(model: ModelSummary) -> str:
    targets = [model.target] if isinstance(model.target, str) else sorted(model.target)
    return f"{'forecast' if model.forecaster else model.task} of {', '.join(map(repr, targets))}"
