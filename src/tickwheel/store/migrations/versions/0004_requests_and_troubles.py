"""Facts about a fire in columns of their own, queues that stay in the database, and what leaders report as wrong."""

from alembic import op
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Index,
    Integer,
    Text,
    case,
    cast,
    func,
    select,
    sql,
    text,
    update,
)

from tickwheel.store.columns import ID, INSTANT, TEXT, key, name, required
from tickwheel.store.migrations import create_table as table

revision = "0004"
down_revision = "0003"
older_nodes_may_run = False  # they stall on a kind of note that they do not know, and would overlook deferred runs

_KEY_BITS = 20
"""Until now, a fire key had the time at which the fire was asked for above so many bits."""

_runs = sql.table("tw_runs", *map(sql.column, ("job_id", "state", "reason", "cause", "asked_at", "message", "inputs")))
_jobs = sql.table("tw_jobs", sql.column("id"), sql.column("paused_at"))
_notes = sql.table("tw_notes", sql.column("body"))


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
    _name_blocking_parents()
    _let_requests_pass_their_pause()


def _name_blocking_parents() -> None:
    """Until now only the message named the parent for which a run was skipped, as its first word."""
    run = _runs.c
    parent = '"' + _before(run.message, " ") + '"'
    is_blocked = run.state == "skipped", run.reason.in_(["parent_failed", "parent_succeeded", "parent_skipped"])
    op.execute(update(_runs).where(*is_blocked).values(inputs=_with_field(run.inputs, "blocked_by", parent)))


def _let_requests_pass_their_pause() -> None:
    """A trigger or backfill that was asked for during a pause runs all the same. Until now its key showed that."""
    run, note, job = _runs.c, _notes.c, _jobs.c
    paused_at = select(job.paused_at).where(job.id == run.job_id).scalar_subquery()
    is_open = run.state.in_(["scheduled", "waiting", "running"])
    passes = is_open, run.cause != "parent", run.asked_at >= paused_at
    op.execute(update(_runs).where(*passes).values(inputs=_with_field(run.inputs, "despite_pause", _text(paused_at))))

    paused_at = select(job.paused_at).where(job.id == _number_in(note.body, "job_id")).scalar_subquery()
    is_request = _before(note.body, ",").in_(['{"type":"trigger"', '{"type":"backfill"'])
    asked_at = _number_in(note.body, "fire_key").op(">>")(sql.literal_column(str(_KEY_BITS)))
    passes_too = case((is_request, asked_at >= paused_at))  # not AND, which may read the fields of other notes first
    op.execute(update(_notes).where(passes_too).values(body=_with_field(note.body, "despite_pause", _text(paused_at))))


# JSON is edited as text, in SQL, because `db upgrade --sql` can read no rows. Release 0.1.0 wrote it without spaces.


def _with_field(stored: ColumnElement[str], field: str, value: ColumnElement[str]) -> ColumnElement[str]:
    """The object is null, or has a field already."""
    return f'{{"{field}":' + value + func.coalesce("," + func.substr(stored, 2, type_=Text), "}")


def _number_in(body: ColumnElement[str], field: str) -> ColumnElement[int]:
    """The field comes before any text of a user's, and is not the last."""
    label = f'"{field}":'
    return cast(_before(func.substr(body, _position(body, label) + len(label)), ","), BigInteger)


def _before(whole: ColumnElement[str], mark: str) -> ColumnElement[str]:
    return func.substr(whole, 1, _position(whole, mark) - 1, type_=Text)


def _position(whole: ColumnElement[str], mark: str) -> ColumnElement[int]:
    find = func.strpos if op.get_context().dialect.name == "postgresql" else func.instr
    return find(whole, mark, type_=Integer)


def _text(number: ColumnElement[int]) -> ColumnElement[str]:
    return cast(number, Text)
