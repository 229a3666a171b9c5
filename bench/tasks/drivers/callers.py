"""The callers, which are the same for every Python contender. This imports nothing that a peer's Python lacks."""

import asyncio
import json
import math
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import uvloop

from bench.arrivals import Arrivals

PAUSE_SECONDS = 0.01

arrivals = Arrivals(Path(os.environ["BENCH_ARRIVALS"]))
URL = os.environ["BENCH_URL"]
CALLERS = int(os.environ.get("BENCH_CALLERS", "1"))
ARE_PLAIN = os.environ.get("BENCH_PLAIN") == "1"


@dataclass(frozen=True)
class Order:
    """One stretch of load from one process. The answer has `tasks`, and for a paced one also `called_ns`."""

    start: float
    """In seconds since 1970, as `until` is."""
    until: float
    count: int
    """It ends at `until` or after so many tasks, whichever comes first."""
    first_key: int
    batch: int
    pace: int
    """Calls a second, none of which waits for an earlier one. With 0, each caller calls as fast as it can."""
    processes: int
    """That have such an order."""
    arrived_before: int
    ahead_seconds: float
    """Callers wait while the backlog is more than so many seconds of work, and more than `least_backlog`."""
    least_backlog: int


class Keys:
    """Hands out an order's keys, a call's worth at a time."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.taken = 0
        self._allowed = 0
        self._lock = threading.Lock()

    def take(self) -> range | None:
        """None at the end. No keys while the workers have to catch up."""
        order = self.order
        with self._lock:
            now = time.time()
            if now >= order.until or self.taken >= order.count:
                return None
            if self.taken >= self._allowed:
                arrived = len(arrivals) - order.arrived_before
                backlog = max(order.least_backlog, order.ahead_seconds * arrived / max(now - order.start, 0.001))
                self._allowed = math.ceil((arrived + backlog) / order.processes)
                if self.taken >= self._allowed:
                    return range(0)
            first = order.first_key + self.taken
            self.taken = min(self.taken + order.batch, order.count)
            return range(first, order.first_key + self.taken)


def _answer(**answer: object) -> None:
    print(json.dumps(answer), flush=True)


def serve(one: Callable[[int], object], many: Callable[[range], object]) -> None:
    """Each caller is a thread."""

    def caller(keys: Keys) -> None:
        while (taken := keys.take()) is not None:
            if not taken:
                time.sleep(PAUSE_SECONDS)
            elif keys.order.batch == 1:
                one(taken.start)
            else:
                many(taken)

    with ThreadPoolExecutor(CALLERS) as threads:
        _answer()
        for line in sys.stdin:
            keys = Keys(Order(**json.loads(line)))
            time.sleep(max(keys.order.start - time.time(), 0))
            list(threads.map(caller, [keys] * CALLERS))
            _answer(tasks=keys.taken)


async def aserve(one: Callable[[int], Awaitable[object]], many: Callable[[range], Awaitable[object]]) -> None:
    """Each caller is a coroutine."""

    async def caller(keys: Keys) -> None:
        while (taken := keys.take()) is not None:
            if not taken:
                await asyncio.sleep(PAUSE_SECONDS)
            elif keys.order.batch == 1:
                await one(taken.start)
            else:
                await many(taken)

    async def timed(key: int) -> int:
        called_ns = time.time_ns()
        await one(key)
        return called_ns

    _answer()
    while line := await asyncio.to_thread(sys.stdin.readline):
        order = Order(**json.loads(line))
        await asyncio.sleep(max(order.start - time.time(), 0))
        if order.pace:
            calls = []
            for number in range(order.count):
                await asyncio.sleep(max(order.start + number / order.pace - time.time(), 0))
                calls.append(asyncio.create_task(timed(order.first_key + number)))
            _answer(tasks=order.count, called_ns=await asyncio.gather(*calls))
        else:
            keys = Keys(order)
            await asyncio.gather(*(caller(keys) for _ in range(CALLERS)))
            _answer(tasks=keys.taken)


def main(call: Callable[[], None], acall: Callable[[], Awaitable[None]], **others: Callable[[], Awaitable]) -> None:
    if sys.argv[1] != "call":
        uvloop.run(others[sys.argv[1]]())
    elif ARE_PLAIN:
        call()
    else:
        uvloop.run(acall())
