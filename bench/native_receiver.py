"""What `tickwheel executor` runs in a benchmark: a handler that only notes that its run arrived."""

import os
from pathlib import Path

from bench.arrivals import Arrivals
from tickwheel import Executor, Run

executor = Executor(os.environ["BENCH_APP"])
arrivals = Arrivals(Path(os.environ["BENCH_ARRIVALS"]))


@executor.handler("noop")
async def noop(run: Run) -> None:
    arrivals.note(int(run.params), run.id, round(run.due_at.timestamp() * 1000))
