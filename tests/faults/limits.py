"""`max_concurrent`, `lock` and `rate` hold through every fault, outside the exceptions of promise 10."""

import math

from tests.faults.case import definition
from tests.faults.overlap import ended_at, is_excused
from tickwheel.model.jobs import PERIODS_MS

CLOCK_ERROR_MS = 500
"""By how much two nodes may differ on what the database's clock reads."""


def check_limits(case):
    sharing_a_lock = {}
    for job in case.rig.jobs:
        fields = definition(job)
        if "max_concurrent" in fields:
            _check_at_once(case, "max_concurrent", _starts(case, [job]), fields["max_concurrent"])
        if "rate" in fields:
            most, _, unit = fields["rate"].partition("/")
            _check_rate(case, _starts(case, [job]), int(most), PERIODS_MS[unit])
        if "lock" in fields:
            sharing_a_lock.setdefault((job.partition("/")[0], fields["lock"]), []).append(job)
    for jobs in sharing_a_lock.values():
        _check_at_once(case, "lock", _starts(case, jobs), 1)


def _starts(case, jobs):
    """Those that the limit answers for, in their order."""
    lifted_at = min(case.rig.users.lifted_at.get(job, math.inf) for job in jobs)
    starts = [start for job in jobs for start in case.starts[job] if start.at < lifted_at]
    return sorted((start for start in starts if not is_excused(case, start)), key=lambda start: start.at)


def _check_at_once(case, limit, starts, most):
    going = []
    for start in starts:
        going = [*(earlier for earlier in going if ended_at(case, earlier) > start.at), start]
        if len(going) > most:
            case.broken["over_limit"].append((limit, going))


def _check_rate(case, starts, most, period_ms):
    for first, last in zip(starts, starts[most:], strict=False):
        if case.clock.most_elapsed(first.at, last.at) + CLOCK_ERROR_MS < period_ms:
            case.broken["over_limit"].append(("rate", [first, last]))
