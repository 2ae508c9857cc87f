"""Alembic's entry point. `epochal.app.database.startup` passes in a connection that holds the lock.

Foreign keys are on, so on SQLite a migration that rebuilds a table (`batch_alter_table`) would
delete the rows that refer to it. Add columns and tables instead.
"""

from alembic import context

from epochal.app.database.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
