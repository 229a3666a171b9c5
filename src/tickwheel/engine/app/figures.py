"""An app's figures for the metrics. They come from its queues' ends: a walk over the runs would make some late."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import KEEPING, SENDING, Run
from tickwheel.model.runs import LIMITS, Cause, Reason


@dataclass(frozen=True, slots=True)
class Figures:
    open_runs: int
    running: int
    waiting: Counter[Reason]
    longest_wait_ms: int
    """Of a run that should start. What is paused or waits for its retry does not count."""
    timers: int
    executors: int


def figures_of(app: AppState) -> Figures:
    executors = app.executors.by_name.values()
    waiting = Counter(dict.fromkeys((*LIMITS, Reason.OVERLAP), 0))
    waiting[Reason.NO_EXECUTOR] = sum(map(len, app.starved.values()))
    waiting[Reason.NO_CAPACITY] = sum(len(lane) for executor in executors for lane in executor.lanes.values())
    waiting[Reason.APP_LIMIT] = len(app.throttled)
    for job, line in app.lines.items():
        waiting[job.plan.limit or Reason.JOB_LIMIT] += len(line.waiting)
    for job_id in app.unstarted:
        waiting[Reason.OVERLAP] += len(app.jobs[job_id].queue)
    behind = [(each.job, each.count) for each in app.deferred.values() if each.job.paused_at is None]
    behind += [(fire.job, each.last.total - each.made) for fire, each in app.fan_outs.items()]
    for job, count in behind:
        usual = Reason.OVERLAP if job.queue else job.plan.limit or Reason.NO_CAPACITY
        waiting[Reason.NO_EXECUTOR if job in app.starved else usual] += count
    unsent = (run for run in _first_in_each_queue(app) if run.phase < SENDING and run.wait_reason not in KEEPING)
    since = min(map(_waits_since, unsent), default=app.now)
    return Figures(
        open_runs=len(app.runs) + sum(each.count for each in app.deferred.values()),
        running=sum(len(each.sent) for each in executors),
        waiting=waiting,
        longest_wait_ms=max(app.now - since, 0),
        timers=sum(book.count for book in app.timers.values()),
        executors=sum(each.usable for each in executors),
    )


def _first_in_each_queue(app: AppState) -> Iterator[Run]:
    lanes = (lane for executor in app.executors.by_name.values() for lane in executor.lanes.values())
    for queue in (*lanes, *app.starved.values(), app.throttled):
        yield from islice(queue, 1)
    yield from (line.waiting[0][-1] for line in app.lines.values() if line.waiting)
    for job_id in app.unstarted:
        yield from (fire.runs[0] for fire in islice(app.jobs[job_id].queue, 1))


def _waits_since(run: Run) -> int:
    """A trigger has waited since it was due, also if it was in the database or behind others meanwhile."""
    is_first_try = run.fire.cause is Cause.TRIGGER and run.attempt == 1
    return run.fire.due if is_first_try else run.ready
