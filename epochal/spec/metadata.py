"""The user's own JSON, which is kept with a job and its model, and never read."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, Field

MAX_METADATA_BYTES = 2**16  # it is part of every list of jobs or models


def _checked(metadata: Any) -> Any:
    size = len(json.dumps(metadata, ensure_ascii=False, allow_nan=False).encode())
    if size > MAX_METADATA_BYTES:
        raise ValueError(f"It takes {size:,} bytes as JSON, and may take {MAX_METADATA_BYTES:,}")
    return metadata


Metadata = Annotated[
    Any,
    AfterValidator(_checked),
    Field(description="Your own JSON, kept with the job and its model."),
]
