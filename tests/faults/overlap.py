"""Promise 10: a job that forbids overlap never has two fires going, and a healthy run is never given up."""

import math

from tests.faults.case import definition, fire_of, was_lost
from tests.faults.executors import is_native


def check_overlap(case):
    for job, starts in case.starts.items():
        if definition(job).get("overlap") == "allow":
            continue
        going = []
        for start in starts:
            going = [earlier for earlier in going if ended_at(case, earlier) > start.at]
            case.broken["overlapped"] += [
                (earlier, start) for earlier in going if _are_rivals(earlier, start) and not is_excused(case, earlier)
            ]
            going.append(start)


def ended_at(case, start):
    if end := case.ends.get(start.run):
        return end.at
    return case.rig.killed_executors.get(start.executor, math.inf)


def _are_rivals(one, other):
    """The shards of one fire go together, but two attempts at one shard do not."""
    same_fire = fire_of(one.job, one.params, one.due) == fire_of(other.job, other.params, other.due)
    return not same_fire or one.shard == other.shard


def is_excused(case, start):
    """The promise's exceptions."""
    if is_native(start.job):
        return case.was_cut_off_during(start)
    return start.run in case.runs and was_lost(case.runs[start.run])


def check_losses(case):
    for start in case.all_starts:
        run = case.runs.get(start.run)
        is_given_up = run is not None and (was_lost(run) or run.state == "killed")
        if is_given_up and start.executor not in case.rig.killed_executors and not case.was_cut_off_during(start):
            case.broken["given_up"].append((start, run))
