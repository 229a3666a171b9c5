"""Timers, results, the starts that a rate counts, and receipts for batches of triggers."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index

from tickwheel.store.columns import ID, INSTANT, TEXT, key, name, required
from tickwheel.store.migrations import create_table as table

revision = "0005"
down_revision = "0004"
older_nodes_may_run = False  # they would overlook timers and limits


def upgrade() -> None:
    op.add_column("tw_runs", Column("result", TEXT))
    op.add_column("tw_runs", Column("result_chars", BigInteger))
    op.add_column("tw_runs", Column("result_error", TEXT))
    op.add_column("tw_runs", Column("span", name(55)))
    op.add_column("tw_triggers", Column("run_ids", TEXT))
    op.create_index("tw_triggers_age", "tw_triggers", ["due_at"])
    for title in ("tw_failures", "tw_incidents"):
        op.add_column(title, Column("first_task_id", BigInteger))
        op.add_column(title, Column("last_task_id", BigInteger))
    table(
        "timers",
        key("run_id", ID),
        required("app_id", BigInteger),
        required("job_id", BigInteger),
        required("is_pending", Boolean),
        required("due_at", INSTANT),
        required("asked_at", INSTANT),
        Column("name", name(255)),
        Column("params", TEXT),
        Column("executor", name(255)),
        required("origin", name(16)),
        required("is_relative", Boolean),
        required("is_retry", Boolean),
        Column("span", name(55)),
        Index("tw_timers_name", "job_id", "name", unique=True),
        Index("tw_timers_due", "job_id", "is_pending", "due_at", "run_id"),
        Index("tw_timers_asked", "app_id", "asked_at"),
    )
    table(
        "timer_counts",
        key("job_id", ID),
        required("app_id", BigInteger),
        required("pending_count", BigInteger),
        Index("tw_timer_counts_app", "app_id"),
    )
    table(
        "result_parts",
        key("run_id", BigInteger),
        key("app_id", BigInteger),
        key("start", BigInteger),
        required("content", TEXT),
    )
    table(
        "starts",
        key("job_id", ID),
        required("app_id", BigInteger),
        required("times", TEXT),
        Index("tw_starts_app", "app_id"),
    )
    table("answers", key("request", ID), required("made_at", INSTANT), required("body", TEXT))
