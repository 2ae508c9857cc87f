"""The webhook's outbox, and counts of what each model is asked."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "outbox",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_table(
        "model_use",
        sa.Column(
            "model_id", sa.Text, sa.ForeignKey("models.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("used_at", sa.Double, nullable=False),
        sa.Column("profile", sa.JSON(none_as_null=True)),
    )
    # Nothing says when a stored model was last asked, and pruning must not take it for unused.
    in_use = sa.text("INSERT INTO model_use (model_id, used_at) SELECT id, :now FROM models")
    op.execute(in_use.bindparams(now=time.time()))
    op.create_table(
        "traffic",
        sa.Column(
            "model_id", sa.Text, sa.ForeignKey("models.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("hour", sa.Integer, primary_key=True),
        sa.Column("counts", sa.LargeBinary, nullable=False),
    )
