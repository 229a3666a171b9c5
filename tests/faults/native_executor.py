"""A native executor that writes down what it starts."""

import asyncio
import os

from tests.faults import record
from tickwheel import Executor

executor = Executor(os.environ["APP"])


@executor.handler("work")
async def work(run):
    due = round(run.due_at.timestamp() * 1000)
    record.write("start", run.id, due, run.shard_index, run.shard_total, run.attempt, run.params)
    await asyncio.sleep(record.work_seconds(run.params))
