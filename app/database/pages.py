"""Lists, newest first, a page at a time."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, RowMapping, Select

from epochal.app.ids import ID_PATTERN


class PageRequest(BaseModel):
    limit: int = Field(100, ge=1, le=1000, description="The most items to return")
    after: str | None = Field(None, pattern=ID_PATTERN, description="`next` of the page before")


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None = Field(description="Send it as `after` for the next page; null on the last")


def read_page[Item](
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    request: PageRequest,
    view: Callable[[RowMapping], Item],
) -> Page[Item]:
    id_column = query.selected_columns.id
    if request.after:
        query = query.where(id_column < request.after)
    query = query.order_by(id_column.desc()).limit(request.limit + 1)
    rows = connection.execute(query).mappings().all()
    shown = rows[: request.limit]
    return Page(
        items=[view(row) for row in shown],
        next=shown[-1]["id"] if len(rows) > len(shown) else None,
    )
