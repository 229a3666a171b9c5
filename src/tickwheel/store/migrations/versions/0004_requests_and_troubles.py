"""Facts about a fire in columns of their own, queues that stay in the database, and what leaders report as wrong."""

from alembic import op
from sqlalchemy import BigInteger, Column, Index, text

from tickwheel.store.columns import ID, INSTANT, TEXT, key, name, required
from tickwheel.store.migrations import create_table as table

revision = "0004"
down_revision = "0003"
older_nodes_may_run = False  # they stall on a kind of note that they do not know, and would overlook deferred runs

_KEY_BITS = 20
"""Until now, a fire key had the time at which the fire was asked for above so many bits."""


def upgrade() -> None:
    op.add_column("tw_apps", Column("restored_at", INSTANT))
    op.add_column("tw_apps", Column("restored_work", name(16)))
    op.add_column("tw_leaders", Column("clock_at", INSTANT))
    op.add_column("tw_notes", Column("set_aside", TEXT))
    op.add_column("tw_runs", Column("origin", name(16)))
    op.add_column("tw_runs", Column("asked_at", INSTANT))
    table(
        "deferred",
        key("job_id", ID),
        required("app_id", BigInteger),
        required("run_count", BigInteger),
        required("first_due_at", INSTANT),
        Index("tw_deferred_app", "app_id"),
    )
    table(
        "troubles",
        key("app_id", BigInteger),
        key("job_id", BigInteger),
        key("cause", name(32)),
        required("message", TEXT),
    )
    for statement in (
        "UPDATE tw_leaders SET clock_at = mark",
        f"UPDATE tw_runs SET origin = 'person', asked_at = fire_key >> {_KEY_BITS}"
        f" WHERE fire_key >= {1 << _KEY_BITS} AND cause <> 'schedule'",  # imported history has such keys too
        "UPDATE tw_runs SET reason = 'blackout'"
        " WHERE state = 'skipped' AND reason = 'calendar' AND substr(message, 1, 19) = 'there is a blackout'",
        f"INSERT INTO tw_counters (name, value) VALUES ('fire', {1 << _KEY_BITS})",  # lower keys are in use
    ):
        op.execute(text(statement))
