"""Whether a job is left to the workers with a GPU."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column(
        "jobs", sa.Column("prefers_gpu", sa.Boolean, nullable=False, server_default=sa.false())
    )
