"""Ids, such as `job_0657d1c2a9e4b01f3a9c22`. They sort by age, so an id is also a list's cursor."""

import re
import secrets
import time
from typing import Literal

_ID = r"[a-z]{1,20}_[0-9a-f]{22}"
ID_PATTERN = f"^{_ID}$"


def new_id(
    kind: Literal["blob", "dataset", "job", "message", "model", "request", "sweep", "worker"],
) -> str:
    microseconds = time.time_ns() // 1000
    return f"{kind}_{microseconds:014x}{secrets.token_hex(4)}"


def is_id(text: str) -> bool:
    return re.fullmatch(ID_PATTERN, text) is not None


def ids_in(text: str) -> set[str]:
    return set(re.findall(_ID, text))
