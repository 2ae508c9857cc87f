"""The ways in which people write the same label, name, truth value or gap."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "nein", "faux", "non", "0"], 0.0),
}
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING_LABELS = frozenset({"", "na", "n/a", "nan", "null", "<na>", "?", *_SPREADSHEET_ERRORS})
# "None" or "-" can be a real label, but not among numbers, dates or truth values.
MISSING_VALUES = MISSING_LABELS | {
    *("none", "nil", "nat", "n.a.", "missing", "\\n"),
    *(".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
}
PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"

_WHOLE_WITH_POINT = re.compile(r"-?\d+\.0+")


def label_key(label: str, match_case: bool = False) -> str:
    """Return what all spellings of a label share: ' New  York' and 'new york', '3.0' and '3'."""
    key = " ".join(unicodedata.normalize("NFC", label).split())
    if _WHOLE_WITH_POINT.fullmatch(key):
        return key.partition(".")[0]
    return key if match_case else key.casefold()


def quote(value: object) -> str:
    """Show a user's value in a message, cut to a length that can be read."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def suggest(name: str, names: Iterable[str]) -> str:
    """Return a sentence that names the nearest of `names`, or else the first few."""
    by_key = {label_key(other): other for other in names}
    if nearest := difflib.get_close_matches(label_key(name), by_key, n=1):
        return f"Did you mean {quote(by_key[nearest[0]])}?"
    listed = ", ".join(quote(other) for other in list(by_key.values())[:12])
    return f"There are: {listed or 'none'}{', ...' if len(by_key) > 12 else '.'}"
