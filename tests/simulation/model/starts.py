"""What executors were sent: nothing twice, nothing early, nothing that was stopped, and nothing beside its like."""

import math
from itertools import combinations

from tests.simulation.facts import START
from tests.simulation.model.story import DUE_TIMES, describe, fire_of


def _started(story):
    return [(each, story.rows[each.run_id]) for each in story.facts.executions if each.run_id in story.rows]


def no_run_starts_twice(story):
    for execution in story.facts.executions:
        if story.execution_of[execution.run_id] is not execution:
            yield f"run {execution.run_id} of {execution.job} was sent twice"
    for rows in story.shards.values():
        started, row = sum(row.id in story.execution_of for row in rows), rows[0]
        retries = max(spec["retries"] for spec in story.specs(row.job))
        if started > 1 + retries + len(story.reruns(row)):
            yield f"{describe(row)} had {started} attempts, with {retries} retries"
    for execution, row in _started(story):
        for earlier in story.shard_of(row):
            is_after_success = earlier.attempt < row.attempt and earlier.state == "succeeded"
            if is_after_success and earlier.id not in story.lost_at and not story.reruns(row):
                yield f"{describe(row)} started at {execution.got}, although {describe(earlier)}"


def nothing_starts_early(story):
    for execution, row in _started(story):
        # A trigger for now is due by its node's clock, which may not have learned of a step back yet.
        steps_back = [by_ms for at, by_ms in story.facts.clock_steps if by_ms < 0 and at <= execution.got]
        if story.highest_clock(execution.got) < row.due_at + (sum(steps_back) if row.due_at == row.asked_at else 0):
            yield f"{describe(row)} started at {execution.clock - START}"


def stop_means_stop(story):
    for execution, row in _started(story):
        at, job, app = execution.got, row.job, story.jobs[row.job]["app"]
        specs = story.specs(job, at, at)
        if execution.params != row.params and execution.params not in [spec["params"] for spec in specs]:
            yield f"{describe(row)} was sent at {at} under a replaced definition, {execution.params}"
        for verb, subject in (("delete", job), ("drain", execution.executor)):
            if False not in story.values(verb, subject, at, at):
                yield f"{describe(row)} was sent at {at}, after a {verb}"
        if False not in story.values("pause", job, at, at) and not _may_pass_a_pause(story, row, at):
            yield f"{describe(row)} was sent at {at}, during a pause"
        if False not in story.values("hold", app, at, at) and row.cause in ("trigger", "backfill"):
            yield f"{describe(row)} was sent at {at}, during a hold"
        for kill in story.requests("kill", job):
            if kill.value == row.id and kill.is_confirmed and kill.ended < at:
                yield f"{describe(row)} was sent at {at}, after it was killed"


def _may_pass_a_pause(story, row, at):
    if row.cause == "parent":
        return story.ever(row.job, "depends_while_paused", True)
    asked = [each for each in story.requests(row.cause, row.job) if each.value["params"] == row.params]
    return any(
        _is_a_persons_for_now(story, each) and True in story.values("pause", row.job, each.began, min(each.ended, at))
        for each in asked
    )


def _is_a_persons_for_now(story, request):
    at_ms = request.value.get("at_ms")
    is_later = request.value.get("after_ms") or (at_ms and START + at_ms > story.highest_clock(request.ended))
    return not (request.value.get("by_app") or is_later)


def no_due_time_starts_in_a_blackout(story):
    start, end = (START + ms for ms in story.history["blackout"])
    for execution, row in _started(story):
        has_calendar = all("calendar" in spec for spec in story.specs(row.job, 0, execution.got))
        if has_calendar and row.cause in DUE_TIMES and not story.reruns(row) and not story.facts.clock_steps:
            is_late = execution.clock > row.due_at + 1000
            if start <= row.due_at < end or (is_late and start <= execution.clock < end):
                yield f"{describe(row)} started at {execution.clock - START}"


def a_run_goes_where_it_may(story):
    for execution, row in _started(story):
        if story.facts.executors[execution.executor].app != story.jobs[row.job]["app"]:
            yield f"{describe(row)} went to {execution.executor}, of another app"
        for trigger in story.requests("trigger", row.job):
            chosen = trigger.value["executor"]
            if trigger.value["params"] == row.params and chosen not in (None, execution.executor):
                yield f"{describe(row)} went to {execution.executor}, and not to {chosen}"


def is_beyond_control(story, execution, at):
    """The exceptions to the promise. Whether the run was rightly given up is checked elsewhere."""
    is_unstoppable = execution.is_stubborn and execution.was_told_to_stop
    return is_unstoppable or story.lost_at.get(execution.run_id, math.inf) <= at


def worked(story):
    """Each with when its handler began and ended."""
    going = [(each, row) for each, row in _started(story) if each.began is not None]
    return sorted(going, key=lambda pair: pair[0].began)


def no_overlap_means_no_overlap(story):
    going = worked(story)
    for job in story.jobs:
        for (first, one), (second, other) in combinations([pair for pair in going if pair[1].job == job], 2):
            is_same_work = fire_of(one) == fire_of(other)
            if (first.ended is not None and first.ended <= second.began) or second.ended == second.began:
                continue
            if is_same_work and one.shard_index != other.shard_index:
                continue
            specs = story.specs(job, min(first.got, second.got), second.began)
            is_forbidden = is_same_work or all(
                spec["overlap"] != "allow" and (spec["overlap_scope"] == "cluster" or first.executor == second.executor)
                for spec in specs
            )
            if is_forbidden and not any(is_beyond_control(story, each, second.began) for each in (first, second)):
                yield f"{describe(other)} began at {second.began}, beside {describe(one)}"


def an_apps_limit_holds(story):
    for app, settings in story.history["apps"].items():
        if limit := settings.get("max_concurrent"):
            own = [each for each, row in worked(story) if story.jobs[row.job]["app"] == app]
            for execution in own:
                at = execution.began
                going = [each for each in own if each.began <= at and (each.ended is None or at < each.ended)]
                if sum(not is_beyond_control(story, each, at) for each in going) > limit:
                    yield f"at {at}, app {app} ran {[each.run_id for each in going]}, with a limit of {limit}"


CHECKS = [
    no_run_starts_twice,
    nothing_starts_early,
    stop_means_stop,
    no_due_time_starts_in_a_blackout,
    a_run_goes_where_it_may,
    no_overlap_means_no_overlap,
    an_apps_limit_holds,
]
