"""Tickwheel, with every setting at its default. `tickwheel executor` is its worker."""

import json
import time

from bench.tasks.drivers.callers import arrivals, aserve, main, serve
from tickwheel import Executor, Run

executor = Executor("tasks")


@executor.task()
async def noop(run: Run, key: int) -> None:
    arrivals.note(key, run.id, 0)


@executor.task()
async def items(run: Run, keys: list[int]) -> list[int]:
    return list(range(*keys))


@executor.job(for_each="items")
async def item(run: Run, key: int) -> None:
    arrivals.note(key, run.id, 0)


@executor.job(depends_on="item")
def join(run: Run) -> None:
    began = time.time()
    succeeded = [each.index for each in run.results("item") if each.succeeded]
    seen = {"began": began, "results": len(succeeded), "distinct": len(set(succeeded))}
    with arrivals.path.with_suffix(".joins").open("a") as file:
        print(json.dumps(seen), file=file)


if __name__ == "__main__":
    main(
        lambda: serve(noop.trigger, lambda keys: noop.trigger_many(list(keys))),
        lambda: aserve(noop.atrigger, lambda keys: noop.atrigger_many(list(keys))),
    )
