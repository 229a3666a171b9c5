"""Which of a job's overdue times are missed, and which run all the same."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tickwheel.engine.planning.plans import MIN_GRACE_MS, Plan
from tickwheel.model.jobs import Misfire
from tickwheel.schedule import Schedule

CATCH_UP_LIMIT = 100


class Stretch(NamedTuple):
    """Due times in a row, which one `missed` record stands for."""

    first: int
    last: int
    length: int


class Overdue(NamedTuple):
    missed: Stretch | None
    to_run: Sequence[int]
    resume_at: int | None
    """The first due time that is not past its grace."""


# When planning is behind, a page's jobs put the same few questions to the schedules that they share.
@lru_cache(maxsize=256)
def _latest(schedule: Schedule, after: int, until: int, limit: int) -> tuple[int, ...]:
    return tuple(schedule.latest(after, until, limit))


@lru_cache(maxsize=256)
def _count(schedule: Schedule, after: int, until: int) -> int:
    return schedule.count(after, until)


def stretch(schedule: Schedule, first: int, until: int) -> Stretch:
    """From one due time to the last that is not after `until`."""
    (last,) = _latest(schedule, first, until, 1) or (first,)
    return Stretch(first, last, 1 + _count(schedule, first, last))


def judge(plan: Plan, first: int, now: int) -> Overdue:
    """Apply the job's misfire policy to its due times from `first` on."""
    until = now - (plan.grace or MIN_GRACE_MS) - 1
    if plan.schedule is None or first > until:
        return Overdue(None, (), first)
    to_run = {Misfire.DROP: 0, Misfire.FIRE_ONCE: 1, Misfire.CATCH_UP: CATCH_UP_LIMIT}[plan.spec.misfire]
    overdue = list(_latest(plan.schedule, first - 1, until, to_run + 2)) or [first]
    resume_at = plan.following(overdue[-1])
    if now <= overdue[-1] + plan.grace_for(overdue[-1], resume_at):
        resume_at = overdue.pop()  # the default grace reaches to the next due time, so only the last can be inside it
    run, missed = (overdue[-to_run:], overdue[:-to_run]) if to_run else ([], overdue)
    lost = Stretch(first, missed[-1], 1 + _count(plan.schedule, first, missed[-1])) if missed else None
    return Overdue(lost, run, resume_at)
