"""The ways in which people write the same label, name, truth value or gap."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice

_PAIRS = [
    *(("false", "true"), ("no", "yes"), ("0", "1"), ("falsch", "wahr")),
    *(("nein", "ja"), ("faux", "vrai"), ("non", "oui")),
]
_INITIALS = {"f": "false", "t": "true", "n": "no", "y": "yes"}
TRUTH = {word: float(truth) for pair in _PAIRS for truth, word in enumerate(pair)}
TRUTH |= {initial: TRUTH[word] for initial, word in _INITIALS.items()}
PAIR_OF = {word: pair for pair in _PAIRS for word in pair}
PAIR_OF |= {initial: PAIR_OF[word] for initial, word in _INITIALS.items()}
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
MISSING_LABELS = frozenset({"", "na", "n/a", "nan", "null", "<na>", "?", *_SPREADSHEET_ERRORS})
# "None" or "-" can be a real label, but not among numbers, dates or truth values.
MISSING_VALUES = MISSING_LABELS | {
    *("none", "nil", "nat", "n.a.", "missing", "\\n"),
    *(".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
}


def any_of(words: Iterable[str]) -> str:
    """A pattern for cells that are one of these words, in any case."""
    return f"(?i)^(?:{'|'.join(map(re.escape, sorted(words)))})$"


MISSING_PATTERN = any_of(MISSING_VALUES)
PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"

_WHOLE_WITH_POINT = re.compile(r"-?\d+\.0+")


def label_key(label: str, match_case: bool = False) -> str:
    """Return what all spellings of a label share: 'New  York.' and 'new york', '3.0' and '3'."""
    key = " ".join(unicodedata.normalize("NFKC", label).split())
    if key.endswith(".") and key[-2:-1].isalpha():
        key = key[:-1]
    if _WHOLE_WITH_POINT.fullmatch(key):
        return key.partition(".")[0]
    return key if match_case else key.casefold()


def are_truth_words(cells: Iterable[str]) -> bool:
    """Whether these are whole pairs, such as yes and no. T, F and N are three labels."""
    words = set(map(str.lower, cells))
    if not words <= TRUTH.keys() or len({PAIR_OF[word] for word in words & _INITIALS.keys()}) > 1:
        return False
    sides = {(PAIR_OF[word], TRUTH[word]) for word in words}
    return words <= {"true", "false"} or len(sides) == 2 * len({pair for pair, _ in sides})


def quote(value: object) -> str:
    """Show a user's value in a message, cut to a length that can be read."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def nearest(name: str, names: Iterable[str]) -> str:
    """Return a question that names the nearest of `names`, or '' if none is near."""
    by_key = {label_key(other): other for other in names}
    close = difflib.get_close_matches(label_key(name[:200]), by_key, n=1)
    return f"Did you mean {quote(by_key[close[0]])}?" if close else ""


def suggest(name: str, names: Collection[str]) -> str:
    """Return a sentence that names the nearest of `names`, or else the first few."""
    listed = ", ".join(map(quote, islice(names, 12)))
    return nearest(name, names) or f"There are: {listed}{', ...' if len(names) > 12 else '.'}"
