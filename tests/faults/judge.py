"""The promises, judged by what executors wrote down. The API is asked only what became of the rest, and of writes."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.faults import asked_for, limits, load, overlap, tasks, work
from tests.faults.case import Case, definition, due_times, is_with_xxl, period_ms, was_lost
from tests.faults.executors import is_native
from tests.faults.record import wall_ms
from tickwheel.model.jobs import JobBody
from tickwheel.model.runs import OPEN
from tickwheel.model.values import to_ms

PROMISES = {
    "doubled": "started twice",
    "unaccounted": "unaccounted for",
    "writes_lost": "acknowledged writes lost",
    "early": "started early",
    "after_stop": "started against a confirmed pause or edit",
    "after_cancel": "timers started against a confirmed cancel or move",
    "wrong_item": "items started with another's params or place",
    "misrecorded": "started, but on record as never started",
    "dropped": "not run on a live native executor inside a long grace",
    "not_done": "asked for, and dropped",
    "out_of_turn": "steps started against their parents' outcome",
    "overlapped": "went beside another fire, against the job's overlap",
    "over_limit": "started beyond max_concurrent, rate or lock",
    "given_up": "given up on a healthy executor",
    "stalled": "stalled in silence",
    "hanging": "still open at the end",
    "errors": "unexpected errors",
}
IN_FLIGHT_MS = 30_000
"""What was sent just before the clock was put right may start so much later."""


@dataclass
class Verdict:
    broken: dict = field(default_factory=lambda: defaultdict(list))
    """For each of `PROMISES` that was broken, the cases."""
    not_run: list = field(default_factory=list)
    """Job, due time and record of each run that did not start, and whose record says why."""


def judge(rig, *, await_xxl_doubts=True):
    """End the load and judge it. An XXL run in doubt takes 90 s to be given up, which a short test need not await."""
    rig.users.stop()
    for app in rig.apps:
        work.let_go(rig.folder, app, for_good=True)
    rig.users.lift_limits(["rated"] if await_xxl_doubts else load.LIMITED)  # a run in doubt keeps its place
    last_one_off = max((write.dues[0] for write in rig.users.writes if write.kind == "one-off"), default=0)
    time.sleep(max(last_one_off - rig.now(), 0) / 1000)
    hanging = tasks.await_timers(rig, 60)
    rig.await_firing()
    until = rig.now()
    hanging += _await_endings(rig, until, await_xxl_doubts)
    acknowledged = set(rig.record.read().acknowledged_results)
    for app in rig.apps:  # an acknowledged result may lie in the inbox, and an edit is confirmed only after it
        rig.ask(lambda client, app=app: client.put_job(app, "last", JobBody(handler="work", params=str(wall_ms()))))
    rig.watch.stop()
    runs = [run for app in rig.apps for run in rig.ask(lambda client, app=app: list(client.runs(app)))]
    case = Case(rig, runs, until)
    case.broken["hanging"] += hanging
    _check_starts(case)
    _check_due_times(case)
    _check_results(case, acknowledged)
    _check_edits(case)
    _check_pauses(case)
    asked_for.check_requests(case)
    asked_for.check_retries(case)
    asked_for.check_workflows(case)
    tasks.check_tasks(case)
    tasks.check_timers(case)
    tasks.check_fan_outs(case)
    tasks.check_values(case)
    limits.check_limits(case)
    overlap.check_overlap(case)
    overlap.check_losses(case)
    case.broken["stalled"] += rig.watch.stalls
    case.broken["errors"] += rig.errors
    case.broken["errors"] += [f"a traceback in {node.log_path}" for node in rig.nodes if "Traceback" in node.log()]
    return Verdict({promise: cases for promise, cases in case.broken.items() if cases}, case.not_run)


def _await_endings(rig, until, await_xxl_doubts):
    """Returns the runs that stay open. It looks twice, since a step's run is made a moment after its parent ends."""

    def overdue():
        runs = rig.ask(lambda client: list(client.runs(state=OPEN)))
        acknowledged = rig.record.read().acknowledged_results
        started = {start.run for start in rig.record.starts if start.executor not in rig.killed_executors}
        return [
            run
            for run in runs
            if (to_ms(run.due_at) <= until or rig.clock.is_far_ahead(to_ms(run.due_at)))
            and (await_xxl_doubts or not is_with_xxl(run) or (run.id in started and run.id not in acknowledged))
        ]

    patience, fewest, calm = 300 if await_xxl_doubts else 60, math.inf, 0
    while True:
        hanging = overdue()
        if len(hanging) < fewest:  # a long queue that is moving is not stuck, however slow the machine
            fewest, give_up = len(hanging), time.monotonic() + patience
        calm = 0 if hanging else calm + 1
        if calm == 2 or time.monotonic() > give_up:
            return hanging
        time.sleep(1)


def _check_starts(case):
    clock = case.clock
    case.broken["doubled"] += [run for run, count in Counter(s.run for s in case.all_starts).items() if count > 1]
    for (job, _), starts in case.starts_of_fire.items():
        for shard in {start.shard for start in starts}:
            attempts = [start for start in starts if start.shard == shard]
            if len(attempts) > definition(job).get("retries", 0) + 1 or not all(
                _calls_for_a_retry(case, start) for start in attempts[:-1]
            ):
                case.broken["doubled"].append(attempts)
    for start in case.all_starts:
        run, end = case.runs.get(start.run), case.ends.get(start.run)
        if clock.is_far_ahead(start.due):
            is_due_time = run is not None and run.cause == "schedule" and run.attempt == 1
            is_early = not clock.had_wrongly_reached(start.due, start.at, IN_FLIGHT_MS if is_due_time else None)
        else:  # a clock that is a month ahead has passed the next due times too
            is_early = start.due > clock.reached(start.at) + 1 and not clock.was_wrong(start.at, start.at)
        if is_early:
            case.broken["early"].append(start)
        never = ("missed", "skipped") if end and end.outcome == "failed" else ("missed", "skipped", "failed")
        if case.is_judged(start.due) and (run is None or run.state in never):
            case.broken["misrecorded"].append((start, run))


def _calls_for_a_retry(case, start):
    run, end = case.runs.get(start.run), case.ends.get(start.run)
    return (end and end.outcome == "failed") or (run and (was_lost(run) or run.reason == "replaced"))


def _check_due_times(case):
    for job in case.rig.jobs:
        if period_ms(job) and not job.endswith("/backfilled"):
            excused = _maybe_paused(case, job)
            for due in due_times(job, case.rig.began, case.until):
                if due not in excused:
                    _account(case, job, due)


def _account(case, job, due):
    """Each shard of the fire started, or has a record that says why not."""
    starts, records = case.starts_of_fire[job, due], case.records[job, due]
    totals = {start.total for start in starts} or {run.shard_total for run in records} or {1}
    if len(totals) > 1:
        case.broken["unaccounted"].append((job, due, "its shards disagree on their number", starts))
    for shard in set(range(max(totals))) - {start.shard for start in starts}:
        run = next((run for run in records if run.shard_index == shard), None)
        says_why = run and run.reason and run.state in ("missed", "skipped", "failed", "lost")
        if not (says_why or (run and run.state in OPEN and is_with_xxl(run))):
            case.broken["unaccounted"].append((job, due, shard, run))
            continue
        case.not_run.append((job, due, run))
        if is_native(job) and definition(job).get("grace") == load.LONG_GRACE:
            seemed_a_month_late = case.clock.is_far_ahead(to_ms(run.finished_at))
            if not (case.lost_its_executor(run) or run.reason == "queue_full" or seemed_a_month_late):
                case.broken["dropped"].append((job, due, shard, run))


def _check_results(case, acknowledged):
    """A native executor keeps a result until it is acknowledged, so one that lives has had all of them stored."""
    for start in case.all_starts:
        lives = is_native(start.job) and start.executor not in case.rig.killed_executors
        run, end = case.runs.get(start.run), case.ends.get(start.run)
        if (start.run in acknowledged or (lives and case.is_judged(start.due))) and not (
            run and end and run.state == end.outcome
        ):
            case.broken["writes_lost"].append(("result", start, end, run))


def _pauses(case, job):
    writes = [write for write in case.rig.users.writes if write.job == job and write.kind in ("pause", "resume")]
    return zip(writes[::2], writes[1::2], strict=False)


def _maybe_paused(case, job):
    """A pause also skips what was still waiting, which has a record; these are the due times that need none."""
    clock, dues = case.clock, set()
    for pause, resume in _pauses(case, job):
        began, ended = pause.asked_at, resume.acknowledged_at
        for first, last in clock.was_wrong(began, ended):  # it was paused or resumed a month from now
            began, ended = min(began, first - IN_FLIGHT_MS), max(ended, last)
        dues.update(due_times(job, min(map(clock.at, range(began, ended, 100))) - 100, clock.reached(ended)))
    return dues


def _check_edits(case):
    for app in case.rig.apps if "edited" in case.rig.job_names else ():
        stored = case.rig.ask(lambda client, app=app: {v.definition.params for v in client.versions(app, "edited")})
        starts = [start for start in case.starts[f"{app}/edited"] if not case.clock.is_far_ahead(start.due)]
        for write in case.rig.users.writes:
            if write.job == f"{app}/edited":
                case.broken["writes_lost"] += [] if write.params in stored else [write]
                confirmed = case.clock.reached(write.acknowledged_at)
                later = (start for start in starts if start.due > confirmed)
                case.broken["after_stop"] += [(write, s) for s in later if int(s.params.split()[1]) < write.number]


def _check_pauses(case):
    clock = case.clock
    for app in case.rig.apps:
        for pause, resume in _pauses(case, f"{app}/paused"):
            if clock.steady(pause.asked_at, resume.acknowledged_at):
                first, last = clock.at(pause.acknowledged_at), clock.at(resume.asked_at) - 100
                case.broken["after_stop"] += [(pause, s) for s in case.starts[pause.job] if first < s.due < last]
