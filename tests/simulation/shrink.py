"""Makes a failing history short, by leaving out one thing after another for as long as it fails in the same way."""

from contextlib import suppress
from copy import deepcopy

from tickwheel.errors import Invalid


def shrink(history, still_fails):
    size = None
    while size != (size := len(str(history))):
        for simplify in list(_simplifications(history)):
            simpler = deepcopy(history)
            simplify(simpler)
            with suppress(Invalid):  # such as a field that needs the one which was left out
                if simpler != history and still_fails(simpler):
                    history = simpler
    return history


def _simplifications(history):
    """Functions that change a history. Each must be harmless after any of those before it."""
    yield lambda h: h.update(latencies=[0])
    for name in reversed(history["jobs"]):
        yield lambda h, name=name: _drop_job(h, name)
    for key in ("steps", "executors"):
        for item in reversed(history[key]):
            yield lambda h, key=key, item=item: item in h[key] and h[key].remove(item)
    for name in history["limits"]:
        yield lambda h, name=name: h["limits"].pop(name)
    yield lambda h: h.update(nodes=1)
    for name in history["apps"]:
        yield lambda h, name=name: h["apps"][name].pop("max_concurrent", None)
    for name, job in history["jobs"].items():
        for field in sorted(job["spec"].keys() - {"handler", "script", "end_at", "depends_on", "for_each"}):
            yield lambda h, name=name, field=field: name in h["jobs"] and h["jobs"][name]["spec"].pop(field)
        for returns in job.get("returns", ()):
            yield lambda h, name=name, returns=returns: _set_one(h, name, "returns", [returns])
        for runs in ([[500, "succeeded", False]], *([run] for run in job["runs"])):
            yield lambda h, name=name, runs=runs: _set_one(h, name, "runs", runs)


def _drop_job(history, name):
    parents = (parent for job in history["jobs"].values() for parent in job["spec"].get("depends_on", ()))
    if any(parent.endswith(f"/{name}") for parent in parents):
        return
    del history["jobs"][name]
    history["steps"] = [step for step in history["steps"] if step[2].get("job") != name]


def _set_one(history, name, key, choices):
    if name in history["jobs"] and len(history["jobs"][name][key]) > 1:
        history["jobs"][name][key] = choices
