"""The tables. Every change here needs a migration in `migrations/versions`.

Times are Unix seconds, because SQLite drops time zones. JSON columns are not JSONB, which would
reorder keys and refuse NUL in users' text.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
    text,
)

# SQLite can only alter a constraint that has a name.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

blobs = Table(
    "blobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    # The job whose worker stored it. What a killed worker left half written goes when the job ends.
    Column("job_id", Text, index=True),
)

blob_chunks = Table(
    "blob_chunks",
    metadata,
    Column("blob_id", ForeignKey("blobs.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("blob_id", ForeignKey("blobs.id"), nullable=False, index=True),
    Column("created_at", Double, nullable=False),
)

models = Table(
    "models",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text),
    Column("version", Integer),
    # No foreign key: a model outlives its job. Unique, so that no job can publish twice.
    Column("job_id", Text, unique=True),
    Column("summary", JSON, nullable=False),
    Column("blob_id", ForeignKey("blobs.id"), nullable=False, index=True),
    Column("created_at", Double, nullable=False),
    UniqueConstraint("name", "version"),
    CheckConstraint("(name IS NULL) = (version IS NULL)", name="named_has_version"),
)

# A row outlives its models, so that `name:version` never comes to mean another model.
model_names = Table(
    "model_names",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
    Column("serving_id", ForeignKey("models.id", ondelete="SET NULL"), index=True),
)


def _index_where_set(table: str, column: str) -> Index:
    is_set = text(f"{column} IS NOT NULL")
    return Index(f"ix_{table}_{column}", column, sqlite_where=is_set, postgresql_where=is_set)


jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("column_uses", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("dataset_id", ForeignKey("datasets.id", ondelete="SET NULL"), index=True),
    Column("validation_id", ForeignKey("datasets.id", ondelete="SET NULL"), index=True),
    Column("base_model_id", ForeignKey("models.id", ondelete="SET NULL"), index=True),
    Column("requested_device", Text, nullable=False),
    Column("prefers_gpu", Boolean, nullable=False, server_default=false()),
    Column("idempotency_key", Text, unique=True),
    Column("request_digest", Text),
    Column("attempt", Integer, nullable=False),
    Column("worker_id", Text),
    Column("device", Text),
    Column("lease_expires_at", Double),
    Column("progress", JSON, nullable=False),
    Column("metrics", JSON(none_as_null=True)),
    Column("stop_reason", Text),
    Column("error", JSON(none_as_null=True)),
    Column("model_id", ForeignKey("models.id", ondelete="SET NULL"), index=True),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    # A fold of the job `parent_id`, counted from 1, or a trial of the sweep `sweep_id`.
    Column("fold", Integer),
    Column("parent_id", Text),
    Column("sweep_id", Text),
    _index_where_set("jobs", "parent_id"),
    _index_where_set("jobs", "sweep_id"),
    Index(None, "status", "id"),
    CheckConstraint(
        "status IN ('queued', 'running', 'succeeded', 'failed', 'cancelled')", name="known_status"
    ),
    CheckConstraint("(status = 'running') = (lease_expires_at IS NOT NULL)", name="running_leased"),
    CheckConstraint("(status = 'failed') = (error IS NOT NULL)", name="failed_has_error"),
)

# A job's split and fitted preprocessing. A job that no worker has yet planned has none, and neither
# has one that ended under schema 0003.
plans = Table(
    "plans",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# One row for each report of a worker, however many epochs ended since the last.
curve_batches = Table(
    "curve_batches",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("last_epoch", BigInteger, primary_key=True),
    Column("series", JSON, nullable=False),
)

# The latest checkpoint of each network of an unfinished job, numbered in the order of training.
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("run", Integer, primary_key=True),
    Column("blob_id", ForeignKey("blobs.id"), nullable=False, index=True),
)

sweeps = Table(
    "sweeps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False, index=True),
    Column("spec", JSON, nullable=False),
    Column("warnings", JSON, nullable=False),
    Column("dataset_id", ForeignKey("datasets.id", ondelete="SET NULL"), index=True),
    Column("validation_id", ForeignKey("datasets.id", ondelete="SET NULL"), index=True),
    Column("base_model_id", ForeignKey("models.id", ondelete="SET NULL"), index=True),
    Column("idempotency_key", Text, unique=True),
    Column("request_digest", Text),
    Column("error", JSON(none_as_null=True)),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
)

# `outcome` is null until the trial has ended. The columns after it are then copied from its job.
trials = Table(
    "trials",
    metadata,
    Column("sweep_id", ForeignKey("sweeps.id", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("point", JSON, nullable=False),
    Column("job_id", ForeignKey("jobs.id", ondelete="SET NULL"), index=True),
    Column("loss_scale", Text),
    Column("intermediate_values", JSON, nullable=False),
    Column("outcome", Text),
    Column("score", Double),
    Column("model_id", ForeignKey("models.id", ondelete="SET NULL"), index=True),
    Column("error", JSON(none_as_null=True)),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("device", Text, nullable=False),
    Column("gpu", Text),
    Column("threads", Integer, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# Announcements that the webhook has yet to accept. They outlive their jobs.
outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Double, nullable=False, index=True),
    Column("created_at", Double, nullable=False),
)

# When each model last answered. Its profile is copied here, so that /metrics need load no model.
model_use = Table(
    "model_use",
    metadata,
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
    Column("used_at", Double, nullable=False),
    Column("profile", JSON(none_as_null=True)),
)

# What a model was asked in each hour since 1970, as counts in its profile's bins.
traffic = Table(
    "traffic",
    metadata,
    Column("model_id", ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
    Column("hour", Integer, primary_key=True),
    Column("counts", LargeBinary, nullable=False),
)
