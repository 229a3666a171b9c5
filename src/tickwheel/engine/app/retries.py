"""Whether a run that went wrong gets another attempt, and when."""

import random

from tickwheel.engine.app import holds, journal, lifecycle, timer_book
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import PLANNED, WAITING, Run
from tickwheel.model.jobs import JobSpec
from tickwheel.model.runs import Reason, State
from tickwheel.model.values import MAX_DURATION, MILLISECOND

MAX_DELAY_MS = 3_600_000
NEAR_MS = 1000
CROWD = 5000
"""Open runs of an app that somebody asked for."""


def retry(app: AppState, failed: Run, delay_ms: int | None) -> bool:
    """Make the next attempt, if the job has one left. Returns whether it had. The handler may have chosen the delay."""
    fire = failed.fire
    spec, tries = fire.job.plan.spec, failed.attempt - failed.uncounted
    if tries > spec.retries or ((hold := holds.on(app, fire)) and not hold.keeps):
        return False
    delay = _delay_ms(spec, tries) if delay_ms is None else min(delay_ms, MAX_DURATION // MILLISECOND)
    last_attempt = max(failed.attempt, failed.watch.last_attempt if failed.watch else 0)
    failed_at = min(failed.finished_at or 0, app.now)  # its result may have been noted before the clock was set back
    sleeps = _may_sleep(app, failed, ready := failed_at + delay)
    run = Run(fire, ready, failed.shard, failed.total, last_attempt + 1, PLANNED if sleeps else WAITING)
    run.uncounted, run.params = last_attempt - tries, failed.params
    if fire.job.plan.broadcast:
        run.executor = failed.executor
    if sleeps:
        lifecycle.defer(app, run, Reason.RETRY_DELAY)
        journal.changes(app).sleeping.append(run)
        timer_book.add(app, fire.job, run.ready)
    else:
        lifecycle.create(app, run)
        app.to_place.append(run)
    return True


def _delay_ms(spec: JobSpec, tries: int) -> int:
    first = spec.retry_delay // MILLISECOND
    most = max(first, MAX_DELAY_MS) if spec.retry_max_delay is None else spec.retry_max_delay // MILLISECOND
    # At the upper bound the waits still spread, below it.
    delay = min(first * spec.retry_backoff ** min(tries - 1, 64), max(most / (1 + spec.retry_jitter), first))
    return int(min(delay * (1 + spec.retry_jitter * random.random()), most) if spec.retry_jitter else delay)


def _may_sleep(app: AppState, failed: Run, ready: int) -> bool:
    """Whether the retry is left in the database. Otherwise many tasks that wait for theirs would fill the memory."""
    fire = failed.fire
    if len(app.requests) < CROWD or ready < app.now + NEAR_MS or failed.outcome is State.LOST:
        return False
    is_alone = fire.open == 1 and failed.total == 1 and fire.job.plan.allows_overlap and not fire.in_order
    return is_alone and fire.asked_at is not None and fire.origin is not None
