"""The promises, judged by what executors wrote down. The API is asked only what became of the rest, and of writes."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.faults import load
from tests.faults.executors import is_native
from tickwheel.model.runs import OPEN
from tickwheel.model.values import to_ms

PROMISES = {
    "doubled": "started twice",
    "unaccounted": "unaccounted for",
    "writes_lost": "acknowledged writes lost",
    "early": "started early",
    "after_stop": "started against a confirmed pause or edit",
    "misrecorded": "started, but on record as never started",
    "dropped": "not run on a live native executor inside a long grace",
    "hanging": "still open at the end",
    "errors": "unexpected errors",
}


@dataclass
class Verdict:
    broken: dict = field(default_factory=lambda: defaultdict(list))
    """For each of `PROMISES` that was broken, the cases."""
    not_run: list = field(default_factory=list)
    """Job, due time and record of each run that did not start, and whose record says why."""


def due_times(job, after, until):
    period = load.period_ms(job)
    return range((after // period + 1) * period, until + 1, period)


def judge(rig, *, await_xxl_doubts=True):
    """End the load and judge it. An XXL run in doubt takes 90 s to be given up, which a short test need not await."""
    rig.users.stop()
    rig.await_firing()
    until = rig.now()

    def overdue():
        runs = rig.ask(lambda client: list(client.runs(state=OPEN)))
        acknowledged = rig.record.read().acknowledged_results
        started = {start.run for start in rig.record.starts if start.executor not in rig.killed_executors}
        return [
            run
            for run in runs
            if to_ms(run.due_at) <= until
            and (await_xxl_doubts or not _is_with_xxl(run) or run.id in started - acknowledged)
        ]

    give_up = time.monotonic() + (180 if await_xxl_doubts else 45)
    while (hanging := overdue()) and time.monotonic() < give_up:
        time.sleep(1)
    acknowledged = set(rig.record.read().acknowledged_results)
    time.sleep(1.5)  # an acknowledged result may lie in the inbox until the leader's next look
    runs = [run for app in rig.apps for run in rig.ask(lambda client, app=app: list(client.runs(app)))]
    case = _Case(rig, runs, until)
    case.broken["hanging"] += hanging
    case.check_starts()
    case.check_due_times()
    case.check_results(acknowledged)
    case.check_writes()
    case.broken["errors"] += rig.users.errors
    case.broken["errors"] += [f"a traceback in {node.log_path}" for node in rig.nodes if "Traceback" in node.log()]
    return Verdict({promise: cases for promise, cases in case.broken.items() if cases}, case.not_run)


def _is_with_xxl(run):
    return run.executor is not None and not is_native(run.app)


class _Case:
    def __init__(self, rig, runs, until):
        self.rig = rig
        self.until = until
        self.broken = defaultdict(list)
        self.not_run = []
        self.runs = {run.id: run for run in runs}
        self.starts = defaultdict(list)
        for start in rig.record.read().starts:
            self.starts[start.job].append(start)
        self.records = defaultdict(list)
        for run in runs:
            job, due = f"{run.app}/{run.job}", to_ms(run.due_at)
            stretch = due_times(job, due - 1, to_ms(run.last_due_at)) if run.last_due_at else [due]
            if len(stretch) != run.count:
                self.broken["unaccounted"].append(run)
            for each in stretch:
                self.records[job, run.params or each].append(run)

    def check_starts(self):
        starts = self.rig.record.starts
        fires = Counter((s.job, s.params if s.job.endswith("/triggered") else s.due, s.shard) for s in starts)
        self.broken["doubled"] += [fire for fire, count in fires.items() if count > 1]
        for start in starts:
            if start.due > self.rig.clock.reached(start.at) + 1:
                self.broken["early"].append(start)
            run = self.runs.get(start.run)
            if start.due <= self.until and (run is None or run.state in ("missed", "skipped", "failed")):
                self.broken["misrecorded"].append((start, run))

    def check_due_times(self):
        for job in (*self.rig.steady_jobs, *(f"{app}/paused" for app in self.rig.apps)):
            by_due = defaultdict(list)
            for start in self.starts[job]:
                by_due[start.due].append(start)
            excused = {due for pause, resume in self._pauses(job) for due in self._maybe_paused(pause, resume)}
            for due in due_times(job, self.rig.began, self.until):
                if due not in excused:
                    self._account(job, due, by_due[due], self.records[job, due], "unaccounted")

    def _account(self, job, due, starts, records, promise):
        """Each shard of the fire started, or has a record that says why not."""
        totals = {start.total for start in starts} or {run.shard_total for run in records} or {1}
        if len(totals) > 1:
            self.broken[promise].append((job, due, "its shards disagree on their number", starts))
        for shard in set(range(max(totals))) - {start.shard for start in starts}:
            run = next((run for run in records if run.shard_index == shard), None)
            says_why = run and run.reason and run.state in ("missed", "skipped", "failed", "lost")
            if not (says_why or (run and run.state in OPEN and _is_with_xxl(run))):
                self.broken[promise].append((job, due, shard, run))
                continue
            self.not_run.append((job, due, run))
            patient = load.definition(*job.split("/")).get("grace") == load.LONG_GRACE
            executor_died = (run.executor or "").partition("#")[0] in self.rig.killed_executors
            if is_native(job) and patient and not executor_died and run.reason != "queue_full":
                self.broken["dropped"].append((job, due, shard, run))

    def check_results(self, acknowledged):
        """A native executor keeps a result until it is acknowledged, so one that lives has had all of them stored."""
        for start in self.rig.record.starts:
            lives = is_native(start.job) and start.executor not in self.rig.killed_executors
            run = self.runs.get(start.run)
            if (start.run in acknowledged or (lives and start.due <= self.until)) and (
                not run or run.state != "succeeded"
            ):
                self.broken["writes_lost"].append(("result", start, run))

    def _pauses(self, job):
        writes = [write for write in self.rig.users.writes if write.job == job and write.kind in ("pause", "resume")]
        return zip(writes[::2], writes[1::2], strict=False)

    def _maybe_paused(self, pause, resume):
        """A pause also skips what was still waiting, which has a record; these are the due times that need none."""
        clock = self.rig.clock
        first = min(map(clock.at, range(pause.asked_at, resume.acknowledged_at, 100)))
        return due_times(pause.job, first - 100, clock.reached(resume.acknowledged_at))

    def check_writes(self):
        clock = self.rig.clock
        for app in self.rig.apps:
            stored = self.rig.ask(lambda client, app=app: {v.definition.params for v in client.versions(app, "edited")})
            for write in self.rig.users.writes:
                params = f"{write.job} {write.number}"
                if write.job == f"{app}/triggered":
                    starts = [start for start in self.starts[write.job] if start.params == params]
                    due = clock.at(write.acknowledged_at)
                    self._account(write.job, due, starts, self.records[write.job, params], "writes_lost")
                elif write.job == f"{app}/edited":
                    self.broken["writes_lost"] += [] if params in stored else [write]
                    confirmed = clock.reached(write.acknowledged_at)
                    later = (start for start in self.starts[write.job] if start.due > confirmed)
                    self.broken["after_stop"] += [(write, s) for s in later if int(s.params.split()[1]) < write.number]
            for pause, resume in self._pauses(f"{app}/paused"):
                if clock.steady(pause.asked_at, resume.acknowledged_at):
                    first, last = clock.at(pause.acknowledged_at), clock.at(resume.asked_at) - 100
                    self.broken["after_stop"] += [(pause, s) for s in self.starts[pause.job] if first < s.due < last]
