"""Names give models versions, and point at the one version that serves."""

import re

from sqlalchemy import Connection, select, update
from sqlalchemy.dialects import postgresql, sqlite

from epochal.app.database.schema import model_names
from epochal.app.ids import is_id
from epochal.problems import Problem

MAX_NAME_LENGTH = 100

# A name is one segment of a URL's path, and a colon starts its version.
_RESERVED = re.compile(r"[/:\x00-\x1f\x7f-\x9f]|^\.{0,2}$")


def is_name(text: str) -> bool:
    return len(text) <= MAX_NAME_LENGTH and not _RESERVED.search(text) and not is_id(text)


def check_name(name: str | None) -> None:
    if name is not None and not is_name(name):
        raise Problem(
            "invalid_name",
            f"A model's name has 1 to {MAX_NAME_LENGTH} characters, none of them '/', ':' or a "
            "control character. It cannot be '.', '..' or look like an id.",
            field="name",
        )


def next_version(connection: Connection, name: str) -> int:
    """Take the next version number. It locks the name until the transaction ends."""
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    version: int = connection.execute(
        dialect.insert(model_names)
        .values(name=name, last_version=1)
        .on_conflict_do_update(
            index_elements=["name"], set_={"last_version": model_names.c.last_version + 1}
        )
        .returning(model_names.c.last_version)
    ).scalar_one()
    return version


def serving_id(connection: Connection, name: str, *, lock: bool = False) -> str | None:
    """With `lock`, the name stays locked until the transaction ends."""
    query = select(model_names.c.serving_id).where(model_names.c.name == name)
    model_id: str | None = connection.scalar(query.with_for_update() if lock else query)
    return model_id


def serve(connection: Connection, name: str, model_id: str) -> None:
    connection.execute(
        update(model_names).where(model_names.c.name == name).values(serving_id=model_id)
    )
