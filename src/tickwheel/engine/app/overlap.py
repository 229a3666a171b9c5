"""A job's overlap policy: between whole fires as they come due, and between single runs as they are about to go."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from tickwheel.engine.app import endings, lifecycle
from tickwheel.engine.app.grace import ON_TIME_MS
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import ENDED, SENDING, WAITING, Fire, Job, Run
from tickwheel.model.jobs import Overlap
from tickwheel.model.runs import Reason, State


def is_busy(job: Job) -> bool:
    """Whether a queued fire must go on waiting. Where overlap is allowed, it waits only for `in_order` fires."""
    any_counts = not job.plan.allows_overlap
    # From the last, since shards mostly end in order and this is asked as each does.
    return any(run.occupies for fire in job.active if any_counts or fire.in_order for run in reversed(fire.runs))


def is_at_work(app: AppState, job: Job) -> bool:
    """Whether the job itself keeps its fires waiting, rather than the lack of an executor."""
    return bool(app.executors.candidates(job.plan.handler)) or any(
        run.wait_reason is Reason.RETRY_DELAY or (SENDING <= run.phase < ENDED)
        for fire in job.active
        for run in fire.runs
    )


def meet_earlier_fires(app: AppState, fire: Fire) -> None:
    """The fire is due while others have not ended: queue it, skip it, or let it replace them."""
    job = fire.job
    policy = Overlap.QUEUE if fire.in_order else job.plan.spec.overlap
    if policy is Overlap.SKIP:
        endings.end_unsent(app, fire, State.SKIPPED, Reason.OVERLAP)
        return
    if policy is Overlap.QUEUE and _counts_against_limit(fire):
        # Fires that piled up while the scheduler or the executors were away are bounded by their grace instead.
        fire.takes_queue_slot = app.now - fire.runs[0].ready <= ON_TIME_MS and is_at_work(app, job)
        if fire.takes_queue_slot and sum(queued.takes_queue_slot for queued in job.queue) >= job.plan.spec.queue_limit:
            endings.end_unsent(app, fire, State.SKIPPED, Reason.QUEUE_FULL)
            return
    earlier = [*job.queue, *job.active] if policy is Overlap.REPLACE else []
    fire.move_to(job.queue)
    for run in fire.runs:
        if run.phase < ENDED:
            lifecycle.wait(app, run, Reason.OVERLAP)
    _replace(app, [run for other in earlier for run in other.runs])


def yields_in_cluster(app: AppState, run: Run) -> bool:
    """Apply the policy if another active fire is in the run's way. Returns whether one was.

    A job that forbids overlap has several active fires only after a recovery, an edit, or a lost run's return.
    """
    fire = run.fire
    job = fire.job
    earlier = takewhile(lambda other: other is not fire, job.active)
    if _yields(app, run, (other for each in earlier for other in each.runs if other.occupies), None):
        return True
    if any(other.phase > WAITING and other.occupies for each in job.active if each is not fire for other in each.runs):
        _park(app, run)
        return True
    return False


def yields_on_executor(app: AppState, run: Run) -> bool:
    """The same under `overlap_scope: executor`, for the executor that the run is to go to."""
    others = (other for fire in run.fire.job.active if fire is not run.fire for other in fire.runs)
    there = (other for other in others if other.executor == run.executor and other.phase > WAITING and other.occupies)
    return _yields(app, run, there, run.executor)


def queue_for_executor(app: AppState, run: Run) -> None:
    """Let the run wait for its job's other runs on its executor, unless too many fires do already."""
    job = run.fire.job
    parked = (other for other in job.parked if other.executor == run.executor and other.wait_reason is Reason.OVERLAP)
    waiting: set[Fire] = set()
    if _counts_against_limit(run.fire) and not run.fire.begun:
        for other in parked:
            if other.fire is run.fire:  # a fire takes one slot, however many of its shards wait there
                break
            waiting.add(other.fire)
        else:
            if sum(map(_counts_against_limit, waiting)) >= job.plan.spec.queue_limit:
                endings.end(app, run, State.SKIPPED, Reason.QUEUE_FULL)
                return
    _park(app, run)


def _counts_against_limit(fire: Fire) -> bool:
    return fire.stems_from_schedule and not fire.in_order


def _yields(app: AppState, run: Run, in_the_way: Iterator[Run], executor: str | None) -> bool:
    if (first := next(in_the_way, None)) is None:
        return False
    fire = run.fire
    policy = Overlap.QUEUE if fire.in_order else fire.job.plan.spec.overlap
    if policy is Overlap.SKIP:
        endings.end(app, run, State.SKIPPED, Reason.OVERLAP)
    elif policy is Overlap.QUEUE and executor is not None:
        queue_for_executor(app, run)
    else:
        _park(app, run)
        if policy is Overlap.REPLACE:
            waiting = [other for other in fire.job.parked if other.executor == run.executor and other.fire is not fire]
            _replace(app, [other for other in (*waiting, first, *in_the_way) if other.fire.due <= fire.due])
    return True


def _park(app: AppState, run: Run) -> None:
    lifecycle.wait(app, run, Reason.OVERLAP)
    run.fire.job.parked[run] = None


def _replace(app: AppState, runs: Iterable[Run]) -> None:
    for run in runs:
        if run.occupies and run.phase < SENDING:
            endings.end(app, run, State.SKIPPED, Reason.REPLACED)
        elif run.occupies:
            endings.stop(app, run, Reason.REPLACED)
