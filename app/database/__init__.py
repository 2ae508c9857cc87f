"""SQL, the only truth and the only shared store: SQLite or Postgres."""
