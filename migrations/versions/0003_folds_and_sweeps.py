"""Jobs that are folds of another job, or trials of a sweep."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("fold", sa.Integer))
    for owner in ("parent_id", "sweep_id"):
        op.add_column("jobs", sa.Column(owner, sa.Text))
        has_one = sa.text(f"{owner} IS NOT NULL")
        op.create_index(
            f"ix_jobs_{owner}", "jobs", [owner], sqlite_where=has_one, postgresql_where=has_one
        )
    op.drop_index("ix_jobs_status", "jobs")
    op.create_index("ix_jobs_status_id", "jobs", ["status", "id"])

    inputs = {"dataset_id": "datasets", "validation_id": "datasets", "base_model_id": "models"}
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("warnings", sa.JSON, nullable=False),
        *(
            sa.Column(name, sa.Text, sa.ForeignKey(f"{table}.id", ondelete="SET NULL"), index=True)
            for name, table in inputs.items()
        ),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("request_digest", sa.Text),
        sa.Column("error", sa.JSON),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("finished_at", sa.Double),
    )
    op.create_table(
        "trials",
        sa.Column(
            "sweep_id", sa.Text, sa.ForeignKey("sweeps.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("point", sa.JSON, nullable=False),
        sa.Column("job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
        sa.Column("loss_scale", sa.Text),
        sa.Column("marks", sa.JSON, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("score", sa.Double),
        sa.Column("model_id", sa.Text, sa.ForeignKey("models.id", ondelete="SET NULL"), index=True),
        sa.Column("error", sa.JSON),
    )
