"""The demo's jobs, and the program that its executors run."""

import asyncio
import os
import time

from tickwheel import Executor, Run

APP = "demo"
JOBS: list[dict[str, object]] = [
    {"name": "heartbeat", "every": "2s", "handler": "greet", "description": "Takes turns on the executors"},
    {"name": "report", "cron": "*/5 * * * * ?", "handler": "build_report", "description": "Logs and shows progress"},
    {
        "name": "clear-caches",
        "every": "10s",
        "handler": "clear_cache",
        "route": "broadcast",
        "description": "Runs on every executor",
    },
    {
        "name": "flaky-sync",
        "cron": "3/10 * * * * ?",
        "handler": "sync",
        "retries": 2,
        "retry_delay": "1s",
        "description": "Fails at first, and is retried",
    },
    {"name": "hello", "handler": "greet", "params": "world", "description": "Runs only when triggered"},
]

executor = Executor(APP)


@executor.handler("greet")
def greet(run: Run) -> str:
    run.log.info("greeting from process %d", os.getpid())
    return f"hello, {run.params}" if run.params else "alive"


@executor.handler("build_report")
async def build_report(run: Run) -> str:
    for page in range(1, 5):
        await asyncio.sleep(0.2)
        run.log.info("wrote page %d of 4", page)
        run.progress(page / 4)
    return "4 pages"


@executor.handler("clear_cache")
def clear_cache(run: Run) -> str:
    run.log.info("clearing shard %d of %d", run.shard_index, run.shard_total)
    time.sleep(0.1)
    return "cleared"


@executor.handler("sync")
def sync(run: Run) -> str:
    if run.attempt == 1:
        raise ConnectionError("this job fails on purpose at first")
    return "in sync"
