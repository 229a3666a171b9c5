"""While all is well, things happen when they should. Only a native executor is ever known to be there."""

import math

from tests.simulation.facts import START
from tests.simulation.model.story import SLACK_MS, describe

STEP_IN_MS = 3000
"""How long after its timeout a run that has not stopped is told to."""


def _is_connected(story, name, start, end):
    executor = story.facts.executors[name]
    is_there = executor.joined_at < start and (executor.died_at or math.inf) > end
    is_unbroken = not any(begins <= end and start <= ends for begins, ends in executor.absences)
    return is_there and is_unbroken and not story.is_troubled(start, end)


def takers(story, job, start, end):
    """The executors that could certainly be sent the job's runs all through the stretch."""
    handlers = {spec.get("handler", "script:shell") for spec in story.specs(job, start, end)}
    return [
        name
        for name, executor in story.facts.executors.items()
        if executor.app == story.jobs[job]["app"]
        and handlers <= set(executor.handlers or ())
        and not executor.has_left
        and _is_connected(story, name, start, end)
        and True not in story.values("drain", name, start, end)
    ]


def is_particular(story, row):
    """Whether it may have to wait although an executor is there."""
    is_chosen = any(each.value["executor"] for each in story.requests("trigger", row.job))
    return is_chosen or story.ever(row.job, "route", "busyover") or story.ever(row.job, "route", "broadcast")


def no_run_lacks_an_executor_that_is_there(story):
    for row in story.rows.values():
        if row.reason == "no_executor" and row.finished_at and not story.facts.clock_steps:
            at = row.finished_at - START
            if not is_particular(story, row) and (there := takers(story, row.job, at - SLACK_MS, at + SLACK_MS)):
                yield f"{describe(row)} was ended at {at}, with {there[0]} there"


def no_run_waits_for_nothing(story):
    """A run that starts late does so because something has just made way for it."""
    facts = story.facts
    moments = [row.finished_at - START for row in story.rows.values() if row.finished_at]
    moments += [at for requests in facts.requests.values() for each in requests for at in (each.began, each.ended)]
    moments += [at for _, _, at in facts.losses] + [each.reported or 0 for each in facts.executions]
    for execution in facts.executions:
        row, at = story.rows.get(execution.run_id), execution.got
        if not row or row.attempt > 1 or row.cause not in ("schedule", "trigger") or facts.clock_steps:
            continue
        if any("rate" in spec for spec in story.specs(row.job)):  # the passing of time makes way for it
            continue
        start, own = (
            row.due_at - START,
            [each for each in facts.executors.values() if each.app == story.jobs[row.job]["app"]],
        )
        is_steady = all(each.kind == "native" and not each.absences for each in own) and not is_particular(story, row)
        if is_steady and at > start + SLACK_MS and takers(story, row.job, at - 2 * SLACK_MS, at):
            is_crowded = any(each.got < at and (each.ended or math.inf) > at - SLACK_MS for each in facts.executions)
            if not is_crowded and not any(at - SLACK_MS <= moment <= at for moment in moments):
                yield f"{describe(row)} waited until {at}"


def a_run_that_must_stop_is_told_to(story):
    for execution in story.facts.executions:
        if execution.was_told_to_stop or execution.began is None:
            continue
        kills = story.requests("kill", execution.job)
        limits = [each.ended for each in kills if each.value == execution.run_id and each.is_confirmed]
        timeout = max(spec.get("timeout", math.inf) for spec in story.specs(execution.job))
        if not story.facts.clock_steps:
            limits.append(execution.began + timeout + STEP_IN_MS)
        for at in limits:
            by = at + 2 * SLACK_MS + max(at - story.history["ends_at"], 0) // 5  # the watchdog slows down at the end
            if (execution.ended or math.inf) > by and _is_connected(story, execution.executor, execution.got, by):
                yield f"run {execution.run_id} of {execution.job} was not told to stop at {at}"


CHECKS = [no_run_lacks_an_executor_that_is_there, no_run_waits_for_nothing, a_run_that_must_stop_is_told_to]
