"""Incidents, channels, silences and the outbox."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer

from tickwheel.store.columns import ID, INSTANT, TEXT, key, name, required
from tickwheel.store.migrations import create_table as table

revision = "0002"
down_revision = "0001"
older_nodes_may_run = True


def upgrade() -> None:
    table(
        "channels",
        key("name", name(128)),
        required("description", TEXT),
        required("is_default", Boolean),
        required("kind", name(16)),
        required("service", name(255)),
        required("url", TEXT),
        Column("secret", name(256)),
        Column("delivered_at", INSTANT),
        Column("error", TEXT),
    )
    table(
        "incidents",
        key("id", ID),
        required("app_id", BigInteger),
        required("job_id", BigInteger),
        required("topic", name(160)),
        required("opened_at", INSTANT),
        required("cause", name(32)),
        required("last_at", INSTANT),
        required("closed_at", INSTANT),
        Column("resolution", name(16)),
        required("run_count", BigInteger),
        Column("run_id", BigInteger),
        required("due_at", INSTANT),
        required("fire_key", BigInteger),
        Column("message", TEXT),
        required("tentative", Boolean),
        required("flapping", Boolean),
        Column("notify_at", INSTANT),
        required("audience", TEXT),
        required("told", TEXT),
        Index("tw_incidents_job", "job_id", "closed_at"),
        Index("tw_incidents_app", "app_id", "id"),
        Index("tw_incidents_closed", "closed_at", "id"),
        Index("tw_incidents_notify", "notify_at"),
    )
    table(
        "watches",
        key("job_id", ID),
        required("since", INSTANT),
        Column("check_at", INSTANT),
        Column("running_ms", BigInteger),
        Index("tw_watches_check", "check_at"),
        Index("tw_watches_running", "running_ms"),
    )
    table(
        "silences",
        key("id", ID),
        required("app_id", BigInteger),
        required("job_id", BigInteger),
        required("ends_at", INSTANT),
        required("note", TEXT),
        required("created_by", name(160)),
    )
    table(
        "outbox",
        Column("id", ID, primary_key=True, autoincrement=True),
        required("channel", name(128)),
        required("recipient", name(255)),
        required("events", TEXT),
        required("event_count", Integer),
        required("created_at", INSTANT),
        required("next_try_at", INSTANT),
        required("attempts", Integer),
        Index("tw_outbox_destination", "channel", "recipient", "id"),
        sqlite_autoincrement=True,
    )
    op.execute("INSERT INTO tw_counters (name, value) VALUES ('alerts', 0)")
