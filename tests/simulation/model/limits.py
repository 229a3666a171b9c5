"""A job's `max_concurrent`, `rate` and `lock` hold by what executors saw, and hold back nothing that could go."""

import math

from tests.simulation.facts import START
from tests.simulation.model.starts import is_beyond_control, worked
from tests.simulation.model.story import SLACK_MS, describe, fire_of
from tests.simulation.model.waits import is_particular, takers

FIELDS = {"job_limit": "max_concurrent", "rate": "rate", "lock": "lock"}
"""For each reason to wait, the field that gives it."""


def _rate(spec):
    most, _, unit = spec["rate"].partition("/")
    return int(most), {"s": 1000, "m": 60_000}[unit]


def _sent_before(story, execution):
    """With their rows, the runs that were sent no later than this one, and that the cluster answers for."""
    earlier = story.facts.executions[: story.facts.executions.index(execution)]
    return [
        (each, story.rows[each.run_id])
        for each in earlier
        if each.began is not None and each.run_id in story.rows and not is_beyond_control(story, each, execution.began)
    ]


def _is_going(execution, start, end):
    return execution.began <= end and (execution.ended is None or start < execution.ended)


def _checked(story, field):
    """The runs that were certainly sent under this limit, each with the values that it may have had."""
    for execution, row in worked(story):
        if any(field in spec for spec in story.specs(row.job)):
            specs = story.specs(row.job, execution.got, execution.got)
            if all(field in spec for spec in specs) and not is_beyond_control(story, execution, execution.began):
                yield execution, row, specs


def a_jobs_limit_holds(story):
    for execution, row, specs in _checked(story, "max_concurrent"):
        at, limit = execution.began, max(spec["max_concurrent"] for spec in specs)
        own = [each for each, other in _sent_before(story, execution) if other.job == row.job]
        if len(going := [each.run_id for each in own if _is_going(each, at, at)]) >= limit:
            yield f"{describe(row)} began at {at} beside {going}, with a limit of {limit}"


def a_rate_holds(story):
    for execution, row, specs in _checked(story, "rate"):
        at, (most, period_ms) = execution.began, _rate(specs[0])
        recent = [
            each
            for each, other in _sent_before(story, execution)
            if other.job == row.job
            and at - period_ms < each.began <= at
            and all(spec.get("rate") == specs[0]["rate"] for spec in story.specs(row.job, each.got, execution.got))
            and not any(
                by_ms > 0 and each.got <= story.settled(step) and step <= at for step, by_ms in story.facts.clock_steps
            )
        ]
        if len(recent) >= most:
            starts = [each.began for each in recent]
            yield f"{describe(row)} began at {at}, after starts at {starts}, with a rate of {specs[0]['rate']}"


def a_lock_is_held_by_one_fire(story):
    for execution, row, specs in _checked(story, "lock"):
        at, app = execution.began, story.jobs[row.job]["app"]
        for each, other in _sent_before(story, execution):
            if story.jobs[other.job]["app"] == app and fire_of(other) != fire_of(row) and _is_going(each, at, at):
                theirs = story.specs(other.job, execution.got, execution.got)
                if len({spec.get("lock") for spec in (*specs, *theirs)}) == 1:
                    yield f"{describe(row)} began at {at} beside {describe(other)}, under the same lock"


def _waited_under_a_limit(story):
    """First attempts that were ready at their due time, each with its job's one definition from then until it went."""
    for execution, row in worked(story) if not story.facts.clock_steps else ():
        if row.attempt == 1 and row.cause in ("schedule", "trigger") and execution.got > row.due_at - START + SLACK_MS:
            specs = story.specs(row.job, row.due_at - START, execution.got)
            if len(specs) == 1 and any(field in specs[0] for field in FIELDS.values()):
                yield execution, row, specs[0]


def _lookout_ms(story, at):
    """The watchdog slows down after the last step."""
    return SLACK_MS + max(at - story.history["ends_at"], 0) // 5


def a_limit_holds_back_nothing_that_could_go(story):
    for execution, row, spec in _waited_under_a_limit(story):
        moments = [each.ended + 1 for each in story.facts.executions if each.ended is not None]
        if "rate" in spec:
            moments += [each.began + _rate(spec)[1] + SLACK_MS + 1 for each, _ in worked(story)]
        for start in (row.due_at - START, *(at for at in moments if at > row.due_at - START)):
            end = start + SLACK_MS + _lookout_ms(story, start)
            if end < execution.got and _could_go(story, row, spec, start, end):
                holders = [other for other in _going(story, row, start, end) if "lock" in spec]
                if not any(story.ever(other.job, "lock", spec["lock"]) for other in holders):
                    yield f"{describe(row)} could have gone from {start} to {end}, and waited until {execution.got}"


def a_lock_goes_to_the_oldest_fire(story):
    for execution, row, spec in _waited_under_a_limit(story):
        for taker, other, specs in _checked(story, "lock") if "lock" in spec else ():
            is_rival = story.jobs[other.job]["app"] == story.jobs[row.job]["app"] and other.due_at > row.due_at
            at, start = taker.got, taker.got - _lookout_ms(story, taker.got)
            if is_rival and row.due_at - START < start and at < story.first_start(row) < math.inf:
                takes_it = at == story.first_start(other) and all(each["lock"] == spec["lock"] for each in specs)
                if takes_it and _could_go(story, row, spec, start, at):
                    yield f"{describe(other)} took the lock at {at}, and {describe(row)} waited until {execution.got}"


def _going(story, row, start, end):
    """The runs of the row's app that went at some moment of the stretch."""
    app = story.jobs[row.job]["app"]
    return [
        other for each, other in worked(story) if story.jobs[other.job]["app"] == app and _is_going(each, start, end)
    ]


def _could_go(story, row, spec, start, end):
    """Whether nothing but a lock can have kept it waiting at any moment of the stretch."""
    app = story.jobs[row.job]["app"]
    own = [each for each in story.facts.executors.values() if each.app == app]
    is_steady = all(each.kind == "native" and all(away > end for away, _ in each.absences) for each in own)
    if not is_steady or is_particular(story, row) or story.may_be_stopped(row.job, start, end):
        return False
    if "MOST_RUNS" in story.history["limits"]:  # with its memory full, an app gives each job one fire at a time
        return False
    going = _going(story, row, start, end)
    room = min(story.history["apps"][app].get("max_concurrent", math.inf), *(each.room for each in own))
    if len(going) >= room or not takers(story, row.job, start, end):
        return False
    others = [each for each in story.rows_of[row.job] if fire_of(each) != fire_of(row) and each.due_at - START <= end]
    has_company = any((each.finished_at or math.inf) - START >= start for each in others)
    if has_company and any(each["overlap"] != "allow" or each["misfire"] != "drop" for each in story.specs(row.job)):
        return False
    if "rate" in spec:
        most, period_ms = _rate(spec)
        since = start - period_ms - SLACK_MS
        starts = sum(other.job == row.job and since < each.began <= end for each, other in worked(story))
        if starts >= most or story.is_troubled(since, end):
            return False
    return sum(other.job == row.job for other in going) < spec.get("max_concurrent", math.inf)


def waiting_for_a_limit_is_waiting_for_room(story):
    """That uses up no grace, unless the job has a written one or a later fire is waiting too."""
    for row in story.rows.values():
        if row.state == "missed" and row.reason in FIELDS:
            specs = story.specs(row.job)
            others = [each for each in story.rows_of[row.job] if fire_of(each) != fire_of(row)]
            has_company = any(each.due_at <= row.finished_at <= (each.finished_at or math.inf) for each in others)
            if not any(spec.keys() & FIELDS.values() for spec in specs):
                yield f"{describe(row)} waited for a limit that its job does not have"
            elif not (has_company or story.facts.clock_steps or any("grace" in spec for spec in specs)):
                yield f"{describe(row)} was given up at {row.finished_at - START}, with no other fire waiting"


CHECKS = [
    a_jobs_limit_holds,
    a_rate_holds,
    a_lock_is_held_by_one_fire,
    a_limit_holds_back_nothing_that_could_go,
    a_lock_goes_to_the_oldest_fire,
    waiting_for_a_limit_is_waiting_for_room,
]
