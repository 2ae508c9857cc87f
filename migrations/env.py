"""Alembic's entry point. `app.database.startup` passes in a connection that holds the lock."""

from alembic import context

from app.database.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
