"""A history and its facts, as text for a person."""

import json

from tests.simulation.facts import START
from tickwheel.engine.app.lifecycle import TRANSITIONS


def as_json(history):
    """With a line for each job, executor and step."""
    parts = []
    for key, value in history.items():
        if key == "jobs" and value:
            text = "{\n" + ",\n".join(f'  "{name}": {json.dumps(job)}' for name, job in value.items()) + "\n }"
        elif key in ("executors", "steps") and value:
            text = "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
        else:
            text = json.dumps(value)
        parts.append(f' "{key}": {text}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def timeline(facts):
    lines = []
    for request in (each for requests in facts.requests.values() for each in requests):
        answer = "confirmed" if request.is_confirmed else "not confirmed"
        if request.verb in ("trigger", "cancel") and request.answers:
            answer += f" as {request.answers}"
        value = request.value["params"] if request.verb == "edit" else request.value
        if request.verb == "trigger":
            value = {name: each for name, each in value.items() if each}
        lines.append((request.began, f"{request.verb} {request.subject} {value}: {answer} at {request.ended}"))
    for each in facts.executions:
        ending = f"{each.outcome} at {each.ended}" + ", told to stop" * each.was_told_to_stop
        lines.append((each.got, f"{each.executor} gets run {each.run_id} of {each.job}: {ending}"))
    lines += [(at, f"run {run_id} is lost: {reason}") for run_id, reason, at in facts.losses]
    happened = [f"{at:>8} {text}" for at, text in sorted(lines, key=lambda line: line[0])]
    stored = [
        f"run {row.id} {row.job} due {row.due_at - START} x{row.due_count} key {row.fire_key} {row.cause}"
        f" shard {row.shard_index}/{row.shard_total} attempt {row.attempt}: {row.state} {row.reason} {row.executor}"
        f" ready {row.ready_at - START} ended {row.finished_at and row.finished_at - START}"
        for row in facts.rows
    ]
    return "\n".join([*happened, *stored])


def transition_table(counts):
    pairs = ((source, target) for source, targets in TRANSITIONS.items() for target in sorted(targets))
    return "\n".join(f"{source.name:>9} -> {target.name:<9} {counts[source, target]:>9,}" for source, target in pairs)
