"""A fan-out of items that do nothing, and the join that reads all their results."""

import json
import time

from bench.contenders import BenchError
from bench.meter import Meter
from bench.tasks.counting import Row, faults
from bench.tasks.queues import APP, Ours
from tickwheel import Executor

WARM_ITEMS = 10
OTHER_STEPS = 2
"""The parent and the join."""


def measure(queue: Ours, count: int) -> list[Row]:
    """The clock runs from the parent's trigger until the join's success is stored."""
    with queue:
        items = Executor(APP, server=queue.admin, token=queue.app_token).task("items")(lambda run, keys: None)
        joins = queue.arrivals.path.with_suffix(".joins")
        joins.touch()
        # The first one starts the process in which the join runs.
        for number, keys in enumerate((range(WARM_ITEMS), range(WARM_ITEMS, WARM_ITEMS + count)), 1):
            meter, began = Meter(queue), time.time()
            items.trigger([keys.start, keys.stop])
            queue.wait_until(queue.arrivals.__len__, keys.stop)
            queue.wait_until(lambda: joins.read_text().count("\n"), number)
            if len(seen := joins.read_text().splitlines()) != number:
                raise BenchError(f"the join of {len(keys):,} items ran {len(seen) - number + 1} times")
            ended = queue.wait_until(queue.stored, keys.stop + number * OTHER_STEPS)
        spent, join = meter.read(), json.loads(seen[-1])
        if not join["results"] == join["distinct"] == count:
            raise BenchError(f"the join read {join['results']:,} successes, of {join['distinct']:,} of {count:,} items")
        started = [arrival.at_ns / 1e9 - began for arrival in queue.arrivals if arrival.key in keys]
        row: Row = {
            "items": count,
            "seconds": ended - began,
            "first_item_seconds": min(started),
            "last_item_seconds": max(started),
            "join_began_seconds": join["began"] - began,
            "item_µs": round((ended - began) * 1e6 / count),
            **faults([range(keys.stop)], queue.arrivals, queue.stored() - number * OTHER_STEPS),
        }
        return [row | {"server_mb": spent["server_mb"], "stolen_percent": spent["stolen_percent"]}]
