"""Datasets, jobs, models and workers."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_table(
        "blob_chunks",
        sa.Column(
            "blob_id", sa.Text, sa.ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "datasets",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("blob_id", sa.Text, sa.ForeignKey("blobs.id"), nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Column("job_id", sa.Text, unique=True),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("blob_id", sa.Text, sa.ForeignKey("blobs.id"), nullable=False, index=True),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.UniqueConstraint("name", "version"),
        sa.CheckConstraint("(name IS NULL) = (version IS NULL)", name="named_has_version"),
    )
    op.create_table(
        "model_names",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("last_version", sa.Integer, nullable=False),
        _optional_reference("serving_id", "models.id"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("column_uses", sa.JSON, nullable=False),
        sa.Column("warnings", sa.JSON, nullable=False),
        _optional_reference("dataset_id", "datasets.id"),
        _optional_reference("validation_id", "datasets.id"),
        _optional_reference("base_model_id", "models.id"),
        sa.Column("requested_device", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.Text, unique=True),
        sa.Column("request_digest", sa.Text),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.Column("device", sa.Text),
        sa.Column("lease_expires_at", sa.Double),
        sa.Column("progress", sa.JSON, nullable=False),
        sa.Column("metrics", sa.JSON),
        sa.Column("stop_reason", sa.Text),
        sa.Column("error", sa.JSON),
        _optional_reference("model_id", "models.id"),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')",
            name="known_status",
        ),
        sa.CheckConstraint(
            "(status = 'running') = (lease_expires_at IS NOT NULL)", name="running_leased"
        ),
        sa.CheckConstraint("(status = 'failed') = (error IS NOT NULL)", name="failed_has_error"),
    )
    op.create_table(
        "curve_batches",
        sa.Column(
            "job_id", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("last_epoch", sa.BigInteger, primary_key=True),
        sa.Column("series", sa.JSON, nullable=False),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("gpu", sa.Text),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )


def _optional_reference(name: str, target: str) -> sa.Column[str]:
    return sa.Column(name, sa.Text, sa.ForeignKey(target, ondelete="SET NULL"), index=True)
