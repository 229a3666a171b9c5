"""Triggers for later: each runs once, at its latest time, unless it is called off. A repeat makes nothing new."""

import math
from collections import defaultdict

from tests.simulation.facts import START
from tests.simulation.model.story import SLACK_MS, describe, fire_of

DAY_MS = 86_400_000


def _over_at(request):
    """One whose outcome is unknown may be carried out at any later time."""
    return request.ended if request.is_confirmed else math.inf


def _by_name(story):
    """For each named timer: its job, the requests that set it, and those that may have cancelled it."""
    for job in story.jobs:
        sets = defaultdict(list)
        for request in story.requests("trigger", job):
            sets[request.value["timer"]].append(request)
        for name in sorted({*sets, *(each.value for each in story.requests("cancel", job))} - {None}):
            yield job, sets[name], [each for each in story.requests("cancel", job) if each.value == name]


def _may_repeat(story, request):
    """A key is kept for a day of the clock."""
    return request.repeats and any(by_ms > DAY_MS for _, by_ms in story.facts.clock_steps)


def _was_unstarted(story, row, request):
    """Whether its leader must have known, all through the request, that the timer had neither left nor ended."""
    if story.highest_clock(request.ended) < row.due_at:
        return row.reason not in ("cancelled", "deleted")
    executors = [each for each in story.facts.executors.values() if each.app == story.jobs[row.job]["app"]]
    is_steady = all(each.kind == "native" and not (each.absences or each.has_left) for each in executors)
    is_calm = not story.is_troubled(0, request.ended) and not story.facts.clock_steps
    is_open = all(each.finished_at - START > request.ended for each in story.fires[fire_of(row)] if each.finished_at)
    return is_steady and is_calm and is_open and story.first_start(row) > request.ended


def a_trigger_makes_one_fire(story):
    for job in story.jobs:
        requests = story.requests("trigger", job)
        for request in (each for each in requests if not _may_repeat(story, each)):
            params, name = request.value["params"], request.value["timer"]
            fires = story.fires_with(job, params)
            others = [each for each in requests if name and each is not request and each.value["timer"] == name]
            may_be_moved = any(_over_at(each) >= request.began or _may_repeat(story, each) for each in others)
            if len(fires) > 1 or (request.is_confirmed and not fires and not may_be_moved):
                yield f"the {params} of {job} made {len(fires)} fires"
            if len(set(request.answers)) > 1:
                yield f"the {params} of {job} was answered with the runs {request.answers}"
            if request.is_confirmed and fires and request.answer not in [row.id for row in fires[0]]:
                yield f"the {params} of {job} was answered with run {request.answer}, and is {describe(fires[0][0])}"


def a_batch_is_all_or_nothing(story):
    for job in story.jobs:
        for batch in story.requests("batch", job):
            made = [bool(story.fires_with(job, each["params"])) for each in batch.value if not each["timer"]]
            if any(made) != all(made) and made:
                yield f"of the batch for {job} at {batch.began}, only some were made: {made}"


def a_timer_waits_for_its_time(story):
    steps_ms = sum(abs(by_ms) for _, by_ms in story.facts.clock_steps)
    for job in story.jobs:
        for request in story.requests("trigger", job):
            at_ms, after_ms = request.value["at_ms"] or 0, request.value["after_ms"] or 0
            for row, *_ in story.fires_with(job, request.value["params"]):
                start = story.first_start(row)
                if story.highest_clock(start) < START + at_ms or start + steps_ms + 1 < request.began + after_ms:
                    yield f"{describe(row)} started at {start}, and was set at {request.began} as {request.value}"
                if row.due_at - START > max(at_ms, request.ended + after_ms) + steps_ms:
                    yield f"{describe(row)} is later than it was set at {request.began}: {request.value}"


def a_timer_becomes_a_run_on_time(story):
    if not story.facts.clock_steps and max(story.history["latencies"]) < SLACK_MS // 50:
        for row in (row for row in story.rows.values() if row.cause == "trigger" and row.attempt == 1):
            made_at = story.facts.first_plans[row.id][1] - START
            is_split = row.shard_index > 0  # a broadcast gets further shards as executors come
            if made_at > story.settled(row.due_at - START) and not is_split:
                yield f"{describe(row)} was made only at {made_at}"


def a_timer_is_moved_and_not_doubled(story):
    for job, sets, _ in _by_name(story):
        for later in (each for each in sets if each.is_confirmed and not each.is_in_doubt):
            for earlier in (each for each in sets if _over_at(each) < later.began):
                if (row := story.rows.get(earlier.answer)) is None:
                    yield f"the timer of {job} that was answered with run {earlier.answer} is not on record"
                elif earlier.answer != later.answer:
                    if row.params == earlier.value["params"] and _was_unstarted(story, row, later):
                        yield f"{describe(row)} was not moved at {later.began}: run {later.answer} was made beside it"
                elif row.params == earlier.value["params"] and not _may_repeat(story, earlier):
                    yield f"{describe(row)} is as it was before it was moved at {later.began}"


def a_cancelled_timer_never_starts(story):
    for job, sets, cancels in _by_name(story):
        fires = [rows for each in sets for rows in story.fires_with(job, each.value["params"])]
        cancelled = [rows for rows in fires if {(row.state, row.reason) for row in rows} >= {("skipped", "cancelled")}]
        succeeded = [each for each in cancels if each.answer]
        most = sum(bool(each.answer) + each.is_in_doubt * (1 + each.repeats) for each in cancels)
        if not len(succeeded) <= len(cancelled) <= most:
            yield f"{len(succeeded)} cancel(s) of a timer of {job} succeeded, and {len(cancelled)} are on record"
        for rows in cancelled:
            if any(row.id in story.execution_of for row in rows if row.attempt == 1):
                yield f"{describe(rows[0])} was cancelled, and started"
        for cancel in (each for each in cancels if each.is_confirmed and not each.is_in_doubt):
            for request in (each for each in sets if _over_at(each) < cancel.began):
                for row, *_ in story.fires_with(job, request.value["params"]):
                    if row.reason != "cancelled" and _was_unstarted(story, row, cancel):
                        yield f"{describe(row)} outlived a cancel at {cancel.began}, which answered {cancel.answer}"


def a_pending_timer_has_no_run_yet(story):
    for run_id, at, is_timer, is_run in story.facts.places:
        row = story.rows.get(run_id)
        is_ahead = (
            row and row.reason not in ("cancelled", "deleted") and row.due_at > story.highest_clock(at + SLACK_MS)
        )
        requests = story.requests("trigger", row.job) if is_ahead else []
        is_as_set = sum(run_id in each.answers or each.is_in_doubt for each in requests) == 1
        if is_as_set and not story.facts.clock_steps and (is_run or not is_timer):
            yield f"at {at}, {describe(row)} was {'among the runs' if is_run else 'not among the timers'}"
    for left in story.facts.timers_left:
        yield f"at the end there is still {left}"


CHECKS = [
    a_trigger_makes_one_fire,
    a_batch_is_all_or_nothing,
    a_timer_waits_for_its_time,
    a_timer_becomes_a_run_on_time,
    a_timer_is_moved_and_not_doubled,
    a_cancelled_timer_never_starts,
    a_pending_timer_has_no_run_yet,
]
