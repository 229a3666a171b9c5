"""The facts of a history, arranged for questions such as: what may this job's definition have been at that time?"""

import math
from collections import defaultdict

from tests.simulation.facts import START

DEFAULTS = {
    "misfire": "drop",
    "overlap": "queue",
    "overlap_scope": "cluster",
    "queue_limit": 10,
    "route": "round_robin",
    "retries": 0,
    "retry_delay": 2000,
    "retry_backoff": 2,
    "depends_mode": "all",
    "depends_state": "succeeded",
}
SCHEDULES = ("every", "cron", "fixed_delay", "at")
DUE_TIMES = ("schedule", "misfire")
WENT_WRONG = ("failed", "timed_out", "lost", "killed", "missed")
RETRIED = ("failed", "timed_out", "lost")
LEASE_MS = 3000
SLACK_MS = 3000
"""For the way to the database and back, and for the time between two looks of the watchdog."""


class Story:
    def __init__(self, history, facts):
        self.history = history
        self.facts = facts
        self.jobs = history["jobs"]
        self.rows = {row.id: row for row in facts.rows}
        self.execution_of = {execution.run_id: execution for execution in facts.executions}
        self.lost_at = {run_id: at for run_id, _, at in reversed(facts.losses)}
        self.fires = defaultdict(list)
        """By job, due time and key: its rows, by attempt."""
        self.shards = defaultdict(list)
        self.rows_of = defaultdict(list)
        for row in sorted(facts.rows, key=lambda row: row.attempt):
            self.fires[fire_of(row)].append(row)
            self.shards[*fire_of(row), row.shard_index].append(row)
            self.rows_of[row.job].append(row)

    def requests(self, verb, subject):
        return self.facts.requests.get((verb, subject), [])

    def values(self, verb, subject, start=0, end=math.inf):
        """All that a setting may have been at some moment of the stretch.

        A value may hold from when it is asked for. It certainly no longer does once a later request is confirmed.
        """
        requests, found = self.requests(verb, subject), []
        if verb != "edit" and not any(each.is_confirmed and each.ended < start for each in requests):
            found.append(False)
        for request in requests:
            later = (each for each in requests if each is not request and each.began > request.ended)
            if request.began <= end and not any(each.is_confirmed and each.ended < start for each in later):
                found.append(request.value)
        return found

    def specs(self, job, start=0, end=math.inf):
        return [DEFAULTS | spec for spec in self.values("edit", job, start, end)]

    def ever(self, job, field, value, start=0, end=math.inf):
        return any(spec.get(field) == value for spec in self.specs(job, start, end))

    def may_be_stopped(self, job, start=0, end=math.inf):
        settings = (("pause", job), ("delete", job), ("hold", self.jobs[job]["app"]))
        return any(True in self.values(verb, subject, start, end) for verb, subject in settings)

    def reruns(self, row):
        """The requests that may have added an attempt to the row's fire."""
        own = [each for each in self.requests("rerun", row.job) if self._is_of_fire(each.value, row)]
        resumed = [(each, self.rows.get(each.value)) for each in self.requests("resume", "")]
        return own + [each for each, named in resumed if named is None or named.due_at == row.due_at]

    def _is_of_fire(self, run_id, row):
        return run_id not in self.rows or fire_of(self.rows[run_id]) == fire_of(row)

    def shard_of(self, row):
        return self.shards[*fire_of(row), row.shard_index]

    def fires_with(self, job, params):
        return [rows for (name, *_), rows in self.fires.items() if name == job and rows[0].params == params]

    def first_start(self, row):
        """When an executor first got a run of the row's fire."""
        started = (self.execution_of.get(each.id) for each in self.fires[fire_of(row)])
        return min((execution.got for execution in started if execution), default=math.inf)

    def kind(self, executor):
        return self.facts.executors[executor].kind

    # Time

    def times_at(self, clock):
        """When the clock reached this reading. It did so more than once if it was set back."""
        found, since, offset = [], 0, START
        for at, by_ms in [*self.facts.clock_steps, (math.inf, 0)]:
            if since <= clock - offset <= at:
                found.append(clock - offset)
            elif at < clock - offset <= at + by_ms:
                found.append(at)
            since, offset = at, offset + by_ms
        return found or [0]

    def highest_clock(self, time):
        highest, offset = START, START
        for at, by_ms in self.facts.clock_steps:
            if at <= time:
                highest, offset = max(highest, at + offset), offset + by_ms
        return max(highest, time + offset)

    def settled(self, time):
        """By when the cluster has dealt with what came up at this time."""
        time += SLACK_MS
        for start, end in sorted(self.facts.troubles):
            if start <= time < end + SLACK_MS:
                time = end + SLACK_MS
        return time

    def is_troubled(self, start, end):
        return any(begins <= end and start <= ends for begins, ends in self.facts.troubles)

    def unheard_ms(self, executor, time):
        """The longest that a working cluster has gone without hearing from the executor, up to this time."""
        longest = 0
        for start, end in merged(self.facts.executors[executor].absences, gap=SLACK_MS):
            end = min(end, time)
            outages = [] if self.history["embedded"] else merged(self.facts.outages)
            deaf_ms = sum(max(min(end, ends) - max(start, begins + LEASE_MS), 0) for begins, ends in outages)
            longest = max(longest, end - start - deaf_ms)
        return longest


def fire_of(row):
    return row.job, row.due_at, row.fire_key


def workflow_of(row):
    """A scheduled fire has the key 0, and those that follow it 1."""
    return row.due_at, max(row.fire_key, 1)


def merged(stretches, gap=0):
    found = []
    for start, end in sorted(map(tuple, stretches)):
        if found and start <= found[-1][1] + gap:
            found[-1][1] = max(found[-1][1], end)
        else:
            found.append([start, end])
    return found


def period_of(spec):
    """The simulation's cron expressions are all of the form `*/N * * * * ?`."""
    return int(spec["cron"].split()[0][2:]) * 1000 if "cron" in spec else spec.get("every")


def describe(row):
    what = f"{row.job} due at {row.due_at - START}, {row.cause}, shard {row.shard_index}, attempt {row.attempt}"
    return f"run {row.id} ({what}: {row.state}, {row.reason})"
