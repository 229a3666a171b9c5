"""Tasks, timers and fan-outs start once, at their time and with their params, and their results are stored whole."""

import json
import time
from collections import defaultdict

from tests.faults import work
from tests.faults.asked_for import must_start
from tests.faults.executors import is_native
from tickwheel.model.values import to_ms


def await_timers(rig, seconds):
    """Returns those that are still pending after so long. The list also has those that are in doubt at an executor."""
    jobs = [job.split("/") for job in rig.jobs if job.endswith(("/task", "/timer"))]
    give_up = time.monotonic() + seconds

    def look(client):
        listed = [timer for job in jobs for timer in client.timers(*job)]
        return [timer for timer in listed if client.run(timer.run_id).executor is None]

    while True:
        pending = rig.ask(look)
        if not pending or time.monotonic() > give_up:
            return pending
        time.sleep(0.3)


def check_tasks(case):
    """That each has started, and only once, is checked as for any trigger."""
    case.broken["doubled"] += case.rig.users.changed_answers
    for write in case.rig.users.writes:
        if write.kind in ("task", "fan-out"):
            _check_run(case, write)


def _check_run(case, write):
    """Its params have the run that was acknowledged and no other, and that did not start before its time."""
    fire = write.job, write.params
    if others := {run.id for run in case.records[fire]} - {write.run_id}:
        case.broken["doubled"].append((write, others))
    for start in case.starts_of_fire[fire]:
        if _is_before_its_time(case, write, start.at):
            case.broken["early"].append((write, start))


def _is_before_its_time(case, write, wall):
    if write.not_before is None or case.clock.was_wrong(write.asked_at, wall):
        return False
    return case.clock.reached(wall) + 1 < write.not_before


def check_timers(case):
    stories = defaultdict(list)
    for write in case.rig.users.writes:
        if write.timer is not None:
            stories[write.timer].append(write)
    for setting, *later in stories.values():
        for write in later:
            if write.kind == "cancel":
                _must_not_start(case, setting, write)
                run = case.runs.get(setting.run_id)
                if run is None or (run.state, run.reason) != ("skipped", "cancelled"):
                    case.broken["unaccounted"].append((write, run))
                break
            if write.run_id == setting.run_id:
                _must_not_start(case, setting, write)
                setting = write
                continue
            if _is_before_its_time(case, setting, write.acknowledged_at):  # so it cannot have started
                case.broken["writes_lost"].append((setting, "was not there for", write))
            if write.kind == "move":  # which has set a new timer
                _must_start_once(case, setting)
                setting = write
        else:
            _must_start_once(case, setting)


def _must_not_start(case, setting, write):
    case.broken["after_cancel"] += [(write, start) for start in case.starts_of_fire[setting.job, setting.params]]


def _must_start_once(case, setting):
    fire = setting.job, setting.params
    must_start(case, fire, case.records[fire], setting)
    _check_run(case, setting)


def check_fan_outs(case):
    for write in case.rig.users.writes:
        parent = case.runs.get(write.run_id) if write.kind == "fan-out" else None
        if parent is not None and parent.state == "succeeded":
            _check_fan_out(case, write, parent.app, to_ms(parent.due_at))


def _check_fan_out(case, write, app, due):
    items = [json.dumps(item) for item in work.result_of(write.params)]
    runs = []
    for index, item in enumerate(items):
        fire = f"{app}/item", item
        must_start(case, fire, case.records[fire], ("the item", item))
        runs += case.records[fire][:1]
        for start in case.starts_of_fire[fire]:
            if (start.due, start.shard, start.total) != (due, index, len(items)):
                case.broken["wrong_item"].append((write, start))
    known = set(items)
    case.broken["wrong_item"] += [
        (write, start) for start in case.starts[f"{app}/item"] if start.due == due and start.params not in known
    ]
    join = f"{app}/total", due
    if all(run.state == "succeeded" for run in runs):
        taken_up = [run for run in case.records[join] if not (run.reason or "").startswith("parent_")]
        must_start(case, join, taken_up or case.records[join], ("the join of", write))
    for start in case.starts_of_fire[join]:
        ends = [case.ends.get(run.id) for run in runs]
        if len(ends) < len(items) or not all(end and end.at <= start.at for end in ends):
            case.broken["out_of_turn"].append((start, write))
            continue
        shards = case.rig.ask(lambda client, start=start: list(client.results(start.run, "item")))
        if [shard.value for shard in shards] != [_as_stored(app, item) for item in items]:
            case.broken["writes_lost"].append(("the results that a join reads", start, shards[:3]))


def check_values(case):
    """That an acknowledged result is stored at all is checked as for any run."""
    for start in case.all_starts:
        run = case.runs.get(start.run)
        if run is not None and run.state == "succeeded" and run.job in work.RETURNING:
            if run.result_error is not None:  # a list of runs leaves long results out
                run = case.rig.ask(lambda client, start=start: client.run(start.run))
            if run.result != _as_stored(run.app, start.params):
                case.broken["writes_lost"].append(("the value of", start, run.result_error, repr(run.result)[:200]))


def _as_stored(app, params):
    value = work.result_of(params)
    return value if is_native(app) else work.as_message(value)
