"""Counts of traffic in the database, where those of all API processes add up."""

from collections.abc import Iterator

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from epochal.app.database.connection import Now
from epochal.app.database.schema import model_use, models, traffic
from epochal.evaluation.drift import Counts, Drift, compare
from epochal.features.profile import Profile

RECENT_HOURS, KEPT_HOURS = 24, 7 * 24


def add(connection: Connection, model_id: str, profile: Profile | None, counts: Counts) -> None:
    # The model's row is the lock under which its counts are read and written.
    is_there = select(models.c.id).where(models.c.id == model_id).with_for_update(key_share=True)
    if connection.scalar(is_there) is None:
        return
    is_model = model_use.c.model_id == model_id
    used = update(model_use).where(is_model).values(used_at=Now())
    lacks_profile = connection.scalar(used.returning(model_use.c.profile.is_(None)))
    if lacks_profile is None:
        row = {"model_id": model_id, "used_at": Now(), "profile": profile}
        connection.execute(insert(model_use).values(row))
    elif lacks_profile and profile:
        connection.execute(used.values(profile=profile))

    hour = int(connection.execute(select(Now())).scalar_one() // 3600)
    of_model = traffic.c.model_id == model_id
    is_current = of_model & (traffic.c.hour == hour)
    if earlier := connection.scalar(select(traffic.c.counts).where(is_current)):
        total = Counts.from_bytes(earlier) + counts
        connection.execute(update(traffic).where(is_current).values(counts=total.to_bytes()))
    else:
        connection.execute(delete(traffic).where(of_model, ~_within(KEPT_HOURS)))
        first = insert(traffic).values(model_id=model_id, hour=hour, counts=counts.to_bytes())
        connection.execute(first)


def read(connection: Connection, model_id: str, hours: int = RECENT_HOURS) -> Counts:
    query = select(traffic.c.counts).where(traffic.c.model_id == model_id, _within(hours))
    stored = connection.scalars(query.execution_options(yield_per=1))
    return sum(map(Counts.from_bytes, stored), Counts())


def recent_drifts(connection: Connection) -> Iterator[tuple[str, Drift]]:
    """Of each model that was asked lately, with its `name:version` or else its id."""
    was_asked = model_use.c.used_at > Now() - RECENT_HOURS * 3600
    query = select(models.c.id, models.c.name, models.c.version).join(model_use).where(was_asked)
    for model_id, name, version in connection.execute(query).all():
        profile = select(model_use.c.profile).where(model_use.c.model_id == model_id)
        if stored := connection.scalar(profile):
            drift = compare(Profile.model_validate(stored), read(connection, model_id))
            yield model_id if name is None else f"{name}:{version}", drift


def _within(hours: int) -> ColumnElement[bool]:
    """The hour that is under way, and so many before it."""
    return traffic.c.hour > Now() / 3600 - hours - 1
