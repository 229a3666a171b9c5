"""Promise 9: triggers, one-offs, backfills, retries and the steps of a workflow start, and only when they should."""

from tests.faults import load
from tests.faults.case import definition, fire_of, period_ms, was_lost
from tickwheel.model.runs import OPEN
from tickwheel.model.values import to_ms


def check_requests(case):
    for write in case.rig.users.writes:
        if write.kind == "one-off" and case.clock.was_wrong(write.asked_at, write.acknowledged_at):
            continue  # by the database's clock it was a month old when it was saved
        if write.kind in ("trigger", "task", "fan-out", "one-off", "backfill"):
            for due in write.dues or [None]:
                fire = fire_of(write.job, write.params, due)
                if not (case.starts_of_fire[fire] or case.records[fire]):
                    case.broken["writes_lost"].append(write)
                must_start(case, fire, case.records[fire][:1], write)


def must_start(case, fire, records, why):
    """The first of these records."""
    run = next(iter(records), None)
    if run is None or not (run.id in case.started or case.may_have_gone_astray(run) or _gave_way(case, fire, run)):
        case.broken["not_done"].append((why, run))
    elif run.id not in case.started:
        case.not_run.append((fire[0], to_ms(run.due_at), run))


def _gave_way(case, fire, run):
    """What stems from a schedule may be dropped for later due times, and must say so."""
    job = fire[0]
    if period_ms(job) and not job.endswith("/backfilled"):
        return run.state in ("missed", "skipped", "failed") and run.reason is not None
    return _has_scheduled_root(job) and (run.state, run.reason) == ("missed", "no_executor")


def _has_scheduled_root(job):
    parents = definition(job)["depends_on"]
    return bool(parents) and bool(period_ms(parents[0]) or _has_scheduled_root(parents[0]))


def check_retries(case):
    for fire, records in list(case.records.items()):
        retries = definition(fire[0]).get("retries", 0)
        for index, run in enumerate(records if retries else ()):
            later = records[index + 1 :]
            is_called_off = later and (later[0].state, later[0].reason) == ("skipped", "late_result")
            if run.attempt <= retries and _has_failed(run) and to_ms(run.due_at) <= case.until and not is_called_off:
                must_start(case, fire, later, ("a retry of", run))


def _has_failed(run):
    return run.state == "failed" or (run.state == "lost" and run.reason != "not_stopped")


def check_workflows(case):
    """The fires of one workflow have the same due time."""
    by_due = {}
    for (job, _), records in list(case.records.items()):
        if records and (job.endswith("/root") or definition(job)["depends_on"]):
            by_due.setdefault(job, {})[to_ms(records[0].due_at)] = records
    for job in case.rig.jobs:
        if job.partition("/")[2] in load.WORKFLOW and (parents := definition(job)["depends_on"]):
            after_failure = definition(job).get("depends_state") == "failed"
            for start in case.starts[job]:
                for parent in parents if start.due <= case.until else ():
                    if not _had_ended(case, by_due.get(parent, {}).get(start.due, []), start, after_failure):
                        case.broken["out_of_turn"].append((start, parent, by_due.get(parent, {}).get(start.due)))
            for due in by_due.get(parents[0], ()):
                wanted = ("failed", "lost", "missed") if after_failure else ("succeeded",)
                if due <= case.until and all(_outcome(by_due.get(each, {}).get(due)) in wanted for each in parents):
                    records = case.records[job, due]  # a step that was held back starts as a later attempt
                    taken_up = [run for run in records if not (run.reason or "").startswith("parent_")]
                    must_start(case, (job, due), taken_up or records, ("the step", job, due))


def _outcome(records):
    """Of a fire with one shard."""
    if not records or any(run.state in OPEN for run in records):
        return None
    return next((run.state for run in reversed(records) if run.state != "skipped"), "skipped")


def _had_ended(case, attempts, child, after_failure):
    """Whether the parent had ended as the child needs when that started, by what the parent's executor wrote."""
    outcomes = [end.outcome for run in attempts if (end := case.ends.get(run.id)) and end.at <= child.at]
    if not after_failure:
        return "succeeded" in outcomes
    given_up = [run for run in attempts if was_lost(run) or run.state == "missed"]
    tries = definition(f"{attempts[0].app}/{attempts[0].job}")["retries"] + 1 if attempts else 1
    return outcomes.count("failed") + len(given_up) >= tries or any(run.state == "missed" for run in given_up)
