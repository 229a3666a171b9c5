"""Whether a run that went wrong gets another attempt, and when."""

from tickwheel.engine.app import holds, lifecycle
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import WAITING, Run
from tickwheel.model.values import MILLISECOND

MAX_DELAY_MS = 3_600_000


def retry(app: AppState, failed: Run) -> bool:
    """Make the next attempt, if the job has one left. Returns whether it had."""
    fire = failed.fire
    spec, tries = fire.job.plan.spec, failed.attempt - failed.uncounted
    if tries > spec.retries or ((hold := holds.on(app, fire)) and not hold.keeps):
        return False
    first_delay = spec.retry_delay // MILLISECOND
    delay = min(first_delay * spec.retry_backoff ** min(tries - 1, 64), max(first_delay, MAX_DELAY_MS))
    last_attempt = max(failed.attempt, failed.watch.last_attempt if failed.watch else 0)
    failed_at = min(failed.finished_at or 0, app.now)  # its result may have been noted before the clock was set back
    run = Run(fire, failed_at + int(delay), failed.shard, failed.total, last_attempt + 1, WAITING)
    run.uncounted = last_attempt - tries
    if fire.job.plan.broadcast:
        run.executor = failed.executor
    lifecycle.create(app, run)
    app.to_place.append(run)
    return True
