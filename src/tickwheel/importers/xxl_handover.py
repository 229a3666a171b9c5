"""The SQL that an operator runs in the old database to move an app at one exact instant. We never run it ourselves."""

import hashlib
from collections.abc import Iterator

from tickwheel.errors import Conflict
from tickwheel.model.imports import HANDED_OVER, Handover
from tickwheel.model.values import to_ms


def _trigger(app: Handover) -> str:
    return "tickwheel_" + hashlib.sha256(app.app.encode()).hexdigest()[:12]


def _ids(app: Handover) -> str:
    return ",".join(str(job.old_id) for job in app.jobs)


def cut_over(app: Handover, now: int) -> Iterator[str]:
    """The admin stores a job's next time as it takes the one before, so that is where it can be stopped exactly."""
    if app.fires_from is None or app.held_from is not None:
        raise Conflict(f"app {app.app} is held; first run `tickwheel apps start {app.app} --from INSTANT`")
    at = -(-to_ms(app.fires_from) // 1000) * 1000  # it fires in whole seconds, whatever fraction it has stored

    def reached(row: str) -> str:
        return f"{row}trigger_status = 1 AND {row}trigger_next_time >= {at} AND {row}id IN ({_ids(app)})"

    yield f"-- Tickwheel fires {app.app} from {app.fires_from.isoformat()}. Run this at least 10 s before then."
    if at < now:
        yield "-- That has passed: until this has run, both schedulers fire."
    yield f"DROP TRIGGER IF EXISTS {_trigger(app)};"
    yield f"CREATE TRIGGER {_trigger(app)} BEFORE UPDATE ON xxl_job_info FOR EACH ROW"
    yield f"  SET NEW.trigger_status = IF({reached('NEW.')}, {HANDED_OVER}, NEW.trigger_status);"
    yield f"UPDATE xxl_job_info SET trigger_status = {HANDED_OVER} WHERE {reached('')};"


def way_back(app: Handover) -> Iterator[str]:
    if app.held_from is None:
        raise Conflict(f"app {app.app} is firing; first run `tickwheel apps hold {app.app} --from INSTANT`")
    if not to_ms(app.held_from):
        raise Conflict(f"app {app.app} has never been started, so the old admin still has it")
    if app.fires_from and app.held_from <= app.fires_from:
        yield f"-- The move of {app.app} is called off. Run this at least 10 s before {app.fires_from.isoformat()}."
        yield f"DROP TRIGGER IF EXISTS {_trigger(app)};"
        yield "UPDATE xxl_job_info SET trigger_status = 1"
        yield f"  WHERE trigger_status = {HANDED_OVER} AND id IN ({_ids(app)});"
        return
    yield f"-- Tickwheel fires {app.app} until {app.held_from.isoformat()}. Run this at least 10 s before then."
    yield (
        "-- Make these changes in the old admin by hand:" if app.changes else "-- No job has changed since the import."
    )
    yield from (f"--   {change}" for change in app.changes)
    yield f"DROP TRIGGER IF EXISTS {_trigger(app)};"
    yield "START TRANSACTION;"
    yield f"UPDATE xxl_job_info SET trigger_status = 0, trigger_next_time = 0 WHERE id IN ({_ids(app)});"
    for job in app.jobs:
        if job.resume_at:
            at = to_ms(job.resume_at)
            yield f"UPDATE xxl_job_info SET trigger_status = 1, trigger_next_time = {at} WHERE id = {job.old_id};"
    yield "COMMIT;"
