"""A native executor that writes down what it starts and ends."""

import asyncio
import os

from tests.faults import record
from tests.faults.work import Work
from tickwheel import Executor

executor = Executor(os.environ["APP"])


@executor.handler("work")
async def work(run):
    due = round(run.due_at.timestamp() * 1000)
    task, outcome = Work(run.id, run.params), "killed"
    record.write("start", run.id, due, run.shard_index, run.shard_total, run.attempt, run.params)
    try:
        while not task.is_done():
            await asyncio.sleep(0.3)
        outcome = task.outcome
    finally:
        record.write("end", run.id, outcome)
    if outcome == "failed":
        raise RuntimeError("it fails on purpose")
    return task.result
