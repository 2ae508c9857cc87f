"""Checkpoints of unfinished jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("blobs", sa.Column("job_id", sa.Text))
    op.create_index("ix_blobs_job_id", "blobs", ["job_id"])
    op.create_table(
        "checkpoints",
        sa.Column(
            "job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("run", sa.Integer, primary_key=True),
        sa.Column("blob_id", sa.Text, sa.ForeignKey("blobs.id"), nullable=False, index=True),
    )
