"""A campaign's figures."""

from collections import Counter
from statistics import median

from tests.faults import load
from tests.faults.case import definition
from tests.faults.executors import is_native
from tests.faults.faults import BY_NAME, LONG
from tests.faults.judge import PROMISES

RESUME_TARGET_MS = 4000
FROZEN_TARGET_MS = 5000
DELAY_TARGET_MS = 1000


def _spread(values, unit=""):
    return f"median {median(values):g}{unit}, most {max(values)}{unit} (of {len(values)})" if values else "not measured"


def _against(values, target):
    return f"{_spread(values, ' ms')}; {sum(value > target for value in values)} over the target of {target} ms"


def _resume_ms(rig, event, sent_ahead_ms=20):
    """Until the last of the node's apps started a run that came due after the fault."""
    since = rig.clock.at(event.began) + sent_ahead_ms
    later = [start for start in rig.record.starts if start.due > since and start.at > event.began]
    return max(min(s.at for s in later if s.job.startswith(f"{app}/")) for app in event.apps) - event.began


def _outlasting(rig):
    """For each kind of long fault, the runs that began before one and ended by themselves after it."""
    ends = rig.record.ends
    spans = [(s.at, ends[s.run].at) for s in rig.record.starts if s.run in ends and ends[s.run].outcome != "killed"]
    counts = Counter()
    for event in rig.events:
        if BY_NAME[event.kind] in LONG:
            counts[event.kind] += sum(first < event.began and event.ended < last for first, last in spans)
    return counts


def report(rig, verdict):
    clock, starts = rig.clock, rig.record.starts

    def not_run(event, before_ms=0):
        first, last = clock.at(event.began) - before_ms, clock.at(event.ended)
        return [(job, run) for job, due, run in verdict.not_run if first <= due <= last and job in rig.steady_jobs]

    def timed(kind):
        return [event for event in rig.events if event.kind == kind and event.undisturbed]

    kills, rolls = timed("kill_leader"), timed("rolling_restart")
    frozen = {
        event.began: _resume_ms(rig, event, 500) for event in rig.events if event.kind == "connections_frozen_at_commit"
    }
    frozen_alone = [frozen.pop(event.began) for event in timed("connections_frozen_at_commit")]
    in_doubt = [
        sum(not is_native(job) and run.executor is not None for job, run in not_run(kill, 1000))
        for kill in kills
        if not all(map(is_native, kill.apps))
    ]
    of_kills = [(job, run) for kill in kills for job, run in not_run(kill, 1000)]
    left_out = [(job, run) for job, run in of_kills if is_native(job) and run.reason != "paused"]
    steady = [start for start in starts if start.job in rig.steady_jobs]
    delays = [
        max((clock.at(s.at) - s.due, s.job) for s in steady if clock.at(roll.began) <= s.due <= clock.at(roll.ended))
        for roll in rolls
    ]
    reasons = Counter(
        f"{'native' if is_native(job) else 'XXL'}, {run.state}, {run.reason or 'in doubt'}"
        for job, _, run in verdict.not_run
    )
    rows = [
        ("faults", len(rig.events)),
        *_indented(Counter(event.kind for event in rig.events)),
        ("faults by the database's distance", ""),
        *_indented(Counter(f"{event.distance_ms:2} ms" for event in rig.events)),
        ("runs started", len(starts)),
        ("    steps that follow a parent", sum(bool(definition(start.job)["depends_on"]) for start in starts)),
        ("    items of a fan-out", sum(start.job.endswith("/item") for start in starts)),
        ("    under a limit", sum(start.job.partition("/")[2] in load.LIMITED for start in starts)),
        ("    that failed on purpose", sum(end.outcome == "failed" for end in rig.record.ends.values())),
        ("    that were stopped", sum(end.outcome == "killed" for end in rig.record.ends.values())),
        ("runs that outlasted a long fault", ""),
        *_indented(_outlasting(rig)),
        ("not started, with the reason on record", len(verdict.not_run)),
        *_indented(reasons),
        ("acknowledged writes", len(rig.users.writes) + len(rig.record.acknowledged_results)),
        *_indented(
            Counter(write.kind for write in rig.users.writes)
            | Counter({"XXL result": len(rig.record.acknowledged_results)})
        ),
        *((title, len(verdict.broken.get(promise, ()))) for promise, title in PROMISES.items()),
        ("most looks at a silent app that claimed to be well", f"{rig.watch.most_looks} of {rig.watch.looks}"),
        ("frozen connections: firing resumed after", _against(frozen_alone, FROZEN_TARGET_MS)),
        ("    beside other faults, or with runs already late", _spread(list(frozen.values()), " ms")),
        ("kill -9: firing resumed after", _against([_resume_ms(rig, kill) for kill in kills], RESUME_TARGET_MS)),
        ("kill -9: native runs not started", _named(left_out)),
        ("kill -9: XXL runs left in doubt", f"{_spread(in_doubt)}: {in_doubt}"),
        ("rolling restart: worst delay", _against([delay for delay, _ in delays], DELAY_TARGET_MS)),
        ("    in the job", max(delays, default=(0, ""))[1]),
        ("rolling restart: runs not started", sum(len(not_run(roll)) for roll in rolls)),
    ]
    return "\n".join([*(f"{title:56}{value}" for title, value in rows), *evidence(verdict)])


def _named(runs):
    return " ".join([str(len(runs)), *(f"({job} {run.state} {run.reason} {run.due_at:%T})" for job, run in runs[:8])])


def evidence(verdict):
    return [f"{PROMISES[promise]}: {case}" for promise, cases in verdict.broken.items() for case in cases[:8]]


def _indented(counts):
    return [(f"    {name}", count) for name, count in sorted(counts.items())]
