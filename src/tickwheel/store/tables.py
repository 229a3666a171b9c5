"""Today's schema. There are no foreign keys: they would make every run's insert take a lock on its app and job."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table

from tickwheel.store.columns import ID, INSTANT, TABLE_OPTIONS, TEXT, key, name, required

metadata = MetaData()


def table(title: str, *parts: Any, **options: Any) -> Table:
    return Table(f"tw_{title}", metadata, *parts, **TABLE_OPTIONS, **options)


settings = table("settings", key("name", name(64)), required("value", TEXT))

counters = table("counters", key("name", name(64)), required("value", BigInteger))

nodes = table(
    "nodes",
    key("id", name(32)),
    required("address", name(255)),
    required("version", name(32)),
    required("schema_revision", name(32)),
    required("started_at", INSTANT),
    required("seen_at", INSTANT),
    required("clock_offset_ms", BigInteger),
    required("leaving", Boolean),
)

apps = table(
    "apps",
    key("id", ID),
    required("name", name(128)),
    required("spec", TEXT),
    Column("xxl_token", name(256)),  # in clear, because we must send it to the executors
    required("fires_from", INSTANT),
    required("held_from", INSTANT),
    Column("restored_at", INSTANT),
    Column("restored_work", name(16)),
    Index("tw_apps_name", "name", unique=True),
)

# The lock row. It is apart from the app's definition, so that no edit ever makes the engine wait.
leaders = table(
    "leaders",
    key("app_id", ID),
    Column("node_id", name(32)),
    required("epoch", BigInteger),
    required("mark", INSTANT),
    Column("clock_at", INSTANT),  # about the latest time that a leader has seen, by which the next notices a step back
)

tokens = table(
    "tokens",
    key("digest", name(64)),
    required("kind", name(16)),
    required("owner_id", BigInteger),  # an app or a user; 0 for the administrator's token
    required("label", name(255)),
    required("created_at", INSTANT),
    Column("expires_at", INSTANT),
    Index("tw_tokens_owner", "kind", "owner_id"),
)

jobs = table(
    "jobs",
    key("id", ID),
    required("app_id", BigInteger),
    required("name", name(128)),
    required("tombstone", BigInteger),  # 0, or once deleted its own id: the name is free and its runs keep theirs
    required("retired", Boolean),  # deleted because the code no longer declares it; a rollback brings it back
    required("spec", TEXT),
    required("timed", Boolean),
    required("source", name(16)),
    required("version", Integer),
    required("updated_at", INSTANT),
    required("script_updated_at", INSTANT),
    Column("paused_at", INSTANT),
    Column("calendar", name(128)),
    required("search", TEXT),  # its name, handler, description, owner and tags, in lower case
    Column("file_name", name(128)),  # the `name` of the jobs file that it belongs to
    Index("tw_jobs_name", "app_id", "name", "tombstone", unique=True),
    Index("tw_jobs_calendar", "calendar"),
    Index("tw_jobs_app", "app_id", "id"),
    Index("tw_jobs_state", "timed", "paused_at", "tombstone", "id", "app_id"),
)

# How many jobs of each kind there are, deleted ones apart, so that nobody has to count a million.
census = table(
    "census",
    key("app_id", BigInteger),
    key("handler", name(255)),
    key("calendar", name(128)),  # empty for none
    required("job_count", BigInteger),
    required("unpaused_count", BigInteger),
)

# Definitions that were replaced. The current one is in `jobs` alone.
job_versions = table(
    "job_versions",
    key("job_id", BigInteger),
    key("version", Integer),
    required("spec", TEXT),
    required("saved_at", INSTANT),
)

# Each job's first due time that has no run yet. Only the leader writes it, and it is narrow because that is often.
due = table(
    "due",
    key("job_id", ID),
    required("app_id", BigInteger),
    required("next_due_at", INSTANT),
    Index("tw_due_next", "app_id", "next_due_at"),
)

runs = table(
    "runs",
    key("id", ID),
    required("app_id", BigInteger),
    required("job_id", BigInteger),
    required("due_at", INSTANT),
    required("fire_key", BigInteger),
    required("shard_index", Integer),
    required("attempt", Integer),
    required("cause", name(16)),
    required("due_count", BigInteger),
    Column("last_due_at", INSTANT),
    Column("params", TEXT),
    Column("inputs", TEXT),
    required("shard_total", Integer),
    required("state", name(16)),
    Column("reason", name(32)),
    Column("executor", name(255)),
    required("ready_at", INSTANT),
    Column("sent_at", INSTANT),
    Column("started_at", INSTANT),
    Column("finished_at", INSTANT),
    Column("progress", Double),
    Column("message", TEXT),
    Column("origin", name(16)),
    Column("asked_at", INSTANT),
    Column("result", TEXT),
    Column("result_chars", BigInteger),
    Column("result_error", TEXT),
    Column("span", name(55)),
    Index("tw_runs_fire", "job_id", "due_at", "fire_key", "shard_index", "attempt", unique=True),
    Index("tw_runs_state", "state", "app_id", "id"),
)

# For each job that has runs in the state `deferred`: how many, and a due time before which there are none.
deferred = table(
    "deferred",
    key("job_id", ID),
    required("app_id", BigInteger),
    required("run_count", BigInteger),
    required("first_due_at", INSTANT),
    Index("tw_deferred_app", "app_id"),
)

# What is wrong in an app at this moment, as its leader sees it. Each row has an open incident.
troubles = table(
    "troubles",
    key("app_id", BigInteger),
    key("job_id", BigInteger),  # 0 for the app's own
    key("cause", name(32)),
    required("message", TEXT),
)

run_logs = table(
    "run_logs",
    key("run_id", BigInteger),
    key("app_id", BigInteger),  # the sender's, so that one app's executor cannot write into another's log
    key("start", BigInteger),
    required("content", TEXT),
)

notes = table(
    "notes",
    Column("id", ID, primary_key=True, autoincrement=True),
    required("app_id", BigInteger),
    required("request", BigInteger),
    required("body", TEXT),
    Column("set_aside", TEXT),  # why it could not be applied
    sqlite_autoincrement=True,
)

# Idempotency keys, each with what its first request made.
triggers = table(
    "triggers",
    key("job_id", BigInteger),
    key("idempotency_key", name(64)),
    required("params_digest", name(64)),
    required("due_at", INSTANT),
    required("fire_key", BigInteger),
    Column("run_ids", TEXT),
    Index("tw_triggers_age", "due_at"),
)

# Work for later, which costs no memory and has no row in `runs` yet. See `store/runs/timers.py`.
timers = table(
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

timer_counts = table(
    "timer_counts",
    key("job_id", ID),
    required("app_id", BigInteger),
    required("pending_count", BigInteger),
    Index("tw_timer_counts_app", "app_id"),
)

# The JSON of long results. As in `run_logs`, the app is the sender's.
result_parts = table(
    "result_parts",
    key("run_id", BigInteger),
    key("app_id", BigInteger),
    key("start", BigInteger),
    required("content", TEXT),
)

# For each job that has a `rate`, when its latest runs started.
starts = table(
    "starts",
    key("job_id", ID),
    required("app_id", BigInteger),
    required("times", TEXT),
    Index("tw_starts_app", "app_id"),
)

# What a leader has answered to calls that came to another node, until that node has read it.
answers = table("answers", key("request", ID), required("made_at", INSTANT), required("body", TEXT))

executors = table(
    "executors",
    key("app_id", BigInteger),
    key("name", name(255)),
    required("profile", TEXT),
)

# What each version of an app's code declares, while any executor runs it or its jobs are yet to be retired.
releases = table(
    "releases",
    key("app_id", BigInteger),
    key("digest", name(64)),
    required("declared", TEXT),
    required("arrived_at", INSTANT),
    Column("left_at", INSTANT),
)

calendars = table("calendars", key("name", name(128)), required("spec", TEXT))

# `depends_on` by name, so that a parent's leader can find the children.
edges = table(
    "edges",
    key("child_id", BigInteger),
    key("parent_app_id", BigInteger),
    key("parent_name", name(128)),
    required("child_app_id", BigInteger),
    Index("tw_edges_parent", "parent_app_id", "parent_name"),
)

# Runs that ended badly with no retry to follow, written with that ending, until an incident has taken them up.
failures = table(
    "failures",
    Column("id", ID, primary_key=True, autoincrement=True),
    required("app_id", BigInteger),
    required("job_id", BigInteger),
    required("run_id", BigInteger),
    required("state", name(16)),
    Column("reason", name(32)),
    required("failed_at", INSTANT),
    required("run_count", BigInteger),
    Column("first_task_id", BigInteger),  # where each run is work of its own: the lowest and highest of their ids
    Column("last_task_id", BigInteger),
    sqlite_autoincrement=True,
)

channels = table(
    "channels",
    key("name", name(128)),
    required("description", TEXT),
    required("is_default", Boolean),
    required("kind", name(16)),
    required("service", name(255)),
    required("url", TEXT),  # in clear, like the secret, because we must use them
    Column("secret", name(256)),
    Column("delivered_at", INSTANT),
    Column("error", TEXT),
)

incidents = table(
    "incidents",
    key("id", ID),
    required("app_id", BigInteger),  # 0 for a calendar's
    required("job_id", BigInteger),  # 0 for an app's
    required("topic", name(160)),
    required("opened_at", INSTANT),
    required("cause", name(32)),
    required("last_at", INSTANT),
    required("closed_at", INSTANT),  # 0 while it is open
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
    Column("first_task_id", BigInteger),
    Column("last_task_id", BigInteger),
    Index("tw_incidents_job", "job_id", "closed_at"),
    Index("tw_incidents_app", "app_id", "id"),
    Index("tw_incidents_closed", "closed_at", "id"),
    Index("tw_incidents_notify", "notify_at"),
)

# The jobs, neither paused nor deleted, whose alerts set a limit on time.
watches = table(
    "watches",
    key("job_id", ID),
    required("since", INSTANT),  # its last success that we know of, or when the watch began
    Column("check_at", INSTANT),
    Column("running_ms", BigInteger),
    Index("tw_watches_check", "check_at"),
    Index("tw_watches_running", "running_ms"),
)

silences = table(
    "silences",
    key("id", ID),
    required("app_id", BigInteger),
    required("job_id", BigInteger),
    required("ends_at", INSTANT),
    required("note", TEXT),
    required("created_by", name(160)),
)

outbox = table(
    "outbox",
    Column("id", ID, primary_key=True, autoincrement=True),
    required("channel", name(128)),
    required("recipient", name(255)),  # empty for those in the channel's own URL
    required("events", TEXT),
    required("event_count", Integer),  # a message for people spells out only the first few
    required("created_at", INSTANT),
    required("next_try_at", INSTANT),
    required("attempts", Integer),
    Index("tw_outbox_destination", "channel", "recipient", "id"),
    sqlite_autoincrement=True,
)

# What ended in each hour. These outlive the runs.
totals = table(
    "totals",
    key("hour", INSTANT),
    key("app_id", BigInteger),
    key("state", name(16)),
    required("run_count", BigInteger),
    required("started_count", BigInteger),
    required("lateness_sum_ms", BigInteger),
    required("late_count", BigInteger),  # started more than a second late
)

# Which job each XXL-JOB job became, and how the last import left it.
imported = table(
    "imported",
    key("app_id", BigInteger),
    key("old_id", BigInteger),
    required("old_added_at", INSTANT),
    required("job_id", BigInteger),
    required("name", name(128)),
    required("version", Integer),
    required("paused", Boolean),
)

users = table(
    "users",
    key("id", ID),
    required("name", name(128)),
    Column("password_hash", name(255)),
    required("rights", TEXT),
    Index("tw_users_name", "name", unique=True),
)

login_failures = table(
    "login_failures", key("subject", name(64)), key("period", BigInteger), required("attempts", BigInteger)
)

audit = table(
    "audit",
    Column("id", ID, primary_key=True, autoincrement=True),
    required("at", INSTANT),
    required("actor", name(160)),
    required("action", name(32)),
    Column("app_id", BigInteger),
    required("target", name(400)),
    Column("old_values", TEXT),
    Column("new_values", TEXT),
    Index("tw_audit_target", "target", "id"),
    Index("tw_audit_app", "app_id", "id"),
    Index("tw_audit_actor", "actor", "id"),
    sqlite_autoincrement=True,
)

# XXL executors whose registration was refused, for the operator to see.
refusals = table(
    "refusals",
    key("app_name", name(128)),
    key("address", name(255)),
    required("reason", TEXT),
    required("seen_at", INSTANT),
)
