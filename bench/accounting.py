"""Which runs were due, which arrived, and how late: the method behind every figure.

Due times are arithmetic on the jobs' schedules, in whole seconds of the machine's clock. No scheduler is asked for
them, so one that stalls owes just as many runs. Lateness is from the due time until a receiver on the same machine
has the run. A due time with no run is lost, and is in no percentile; a second run for it is doubled.

Each run names its job in its params. Tickwheel and ratch-job also stamp it with its due time, which must be one that
the arithmetic gives. XXL-JOB stamps it with the moment at which a thread took it up, after any wait in a queue, so
lateness from that stamp would leave the wait out. Its due times are inferred instead: going back from a job's last
run, each run gets the latest due time that is not after its stamp and is before that of the following run.

Of all ways to give each run a due time of its own, that is the kindest to the scheduler. It is exact while runs are
less than the job's period late, and after a longer stall that is caught up. A backlog that never drains shows as
losses, with too low a lateness. Only a repeated run id counts as doubled; a double under a new id makes the job's
earlier runs look a period late. So jobs get a longer period whenever due times have to be inferred.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

HELD_P99_MS = 1000


class Arrival(NamedTuple):
    key: int
    run_id: int
    stamp_ms: int
    at_ns: int


@dataclass(frozen=True)
class Jobs:
    """`rate * period` jobs, of which `rate` are due at the start of every second."""

    app: str
    rate: int
    period: int = 1
    """Seconds between the fires of one job. It divides 60."""
    only: range | None = None
    """The seconds since 1970, all in one minute, outside which none is due."""
    first_key: int = 0
    silent: bool = False
    """Their executor accepts connections and never answers."""
    are_children: bool = False
    """Each has no schedule of its own, and follows the job whose key is `rate` lower. It has that job's due time."""

    @property
    def keys(self) -> range:
        return range(self.first_key, self.first_key + self.rate * self.period)

    def parts(self, count: int) -> list["Jobs"]:
        """The same jobs in so many groups, or fewer."""
        edges = sorted({self.rate * part // count for part in range(count + 1)})
        return [
            replace(self, rate=end - at, first_key=self.first_key + at * self.period) for at, end in pairwise(edges)
        ]

    def cron(self, key: int) -> str:
        if self.only is None:
            step = f"/{self.period}" if self.period < 60 else ""  # XXL-JOB refuses a step of 60
            return f"{key % self.period}{step} * * * * ?"
        seconds = ",".join(str(second % 60) for second in self.only if self.is_due(key, second))
        start = time.gmtime(self.only.start)
        return f"{seconds} {start.tm_min} {start.tm_hour} * * ?"

    def latest(self, key: int, second: int) -> int:
        """The job's last due time up to `second`."""
        second = min(second, self.only[-1]) if self.only else second
        return second - (second - key) % self.period

    def first_from(self, key: int, second: int) -> int:
        second = self.only.start if self.only else second
        return second + (key - second) % self.period

    def is_due(self, key: int, second: int) -> bool:
        return (second - key) % self.period == 0 and (self.only is None or second in self.only)


@dataclass(frozen=True)
class Tally:
    due: int
    lost: int
    doubled: int
    stray: int
    """Runs that came before their due time, or for a time at which the job was not due."""
    p50_ms: float | None
    p99_ms: float | None
    max_ms: float | None

    @property
    def held(self) -> bool:
        return not (self.lost or self.doubled) and self.p99_ms is not None and self.p99_ms < HELD_P99_MS


def _with_inferred_stamps(jobs: Jobs, arrivals: Iterable[Arrival]) -> Iterator[Arrival]:
    by_job: dict[int, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        by_job[arrival.key].append(arrival)
    for key, runs in by_job.items():
        dues: dict[int, int] = {}
        limit = math.inf
        for run in sorted(runs, key=lambda run: run.stamp_ms, reverse=True):
            if run.run_id not in dues:
                dues[run.run_id] = jobs.latest(key, int(min(run.stamp_ms // 1000, limit)))
                limit = dues[run.run_id] - 1
        yield from (run._replace(stamp_ms=dues[run.run_id] * 1000) for run in runs)


def tally(jobs: Jobs, window: range, arrivals: Iterable[Arrival], *, stamps_due_time: bool = True) -> Tally:
    """Account for the due times in `window`, given in order of arrival all the runs that came, also outside it."""
    keys = jobs.keys
    own = (arrival for arrival in arrivals if arrival.key in keys)
    lateness: dict[tuple[int, int], float] = {}
    doubled = stray = 0
    for key, _, stamp_ms, at_ns in own if stamps_due_time else _with_inferred_stamps(jobs, own):
        second, fraction = divmod(stamp_ms, 1000)
        if second not in window:
            stray += jobs.only is not None and second not in jobs.only
        elif fraction or not jobs.is_due(key, second):
            stray += 1
        elif (key, second) in lateness:
            doubled += 1
        else:
            lateness[key, second] = late = (at_ns - second * 10**9) / 1e6
            stray += late < 0
    ordered = sorted(lateness.values())
    p50, p99, worst = (ordered[math.ceil(len(ordered) * share) - 1] if ordered else None for share in (0.5, 0.99, 1))
    due = jobs.rate * sum(jobs.only is None or second in jobs.only for second in window)
    return Tally(due, due - len(ordered), doubled, stray, p50, p99, worst)
