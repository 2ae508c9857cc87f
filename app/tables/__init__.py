"""Users' files and rows, read into typed tables. Pure functions: no HTTP, no SQL."""

from app.tables.columns import ColumnType
from app.tables.options import ReadOptions
from app.tables.reading import read_file, read_rows
from app.tables.summary import ColumnSummary, TableSummary
from app.tables.table import Table

__all__ = [
    "ColumnSummary",
    "ColumnType",
    "ReadOptions",
    "Table",
    "TableSummary",
    "read_file",
    "read_rows",
]
