"""Names that people give to a column of ids or row numbers."""

import re

_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid)$|^id[\W_]|^(?:row[\W_]?)?(?:index|idx|no\.?|nr\.?|#)$"
    r"|^row[\W_]?(?:names?|number|num)?$|^unnamed: \d+$|^__index_level_\d+__$)|[a-z]I[dD]$"
)
_INDEX_NAME = re.compile(r"(?i)column_1|index|unnamed: \d+|__index_level_\d+__|row[\W_]?(names?)?")


def is_index_name(name: str) -> bool:
    """As pandas and R write the numbers of their rows."""
    return _INDEX_NAME.fullmatch(name) is not None


def is_id_name(name: str) -> bool:
    return _ID_NAME.search(name) is not None
