"""Many native executors in one thread, which answer each run at once and run nothing."""

import asyncio
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import aiohttp

from bench.contenders import START_SECONDS
from bench.interfaces.rig import Rig
from tests.support.waiting import wait_for
from tickwheel import wire

DIAL_AT_ONCE = 50
ROOM = 100_000


class Seen(NamedTuple):
    order: wire.Order
    executor: int
    at: float

    @property
    def late_ms(self) -> float:
        return self.at * 1000 - self.order.due_at


class Crowd:
    """A run whose params are `fail` fails at its first attempt."""

    def __init__(self, rig: Rig, apps: list[str]) -> None:
        self.rig, self.apps = rig, apps
        self.seen: list[Seen] = []
        self.welcomed = 0
        self.trouble: BaseException | None = None
        self.leave = threading.Event()

    def wait(self, check: object, what: str) -> None:
        def is_over() -> bool:
            assert self.trouble is None, f"an executor failed: {self.trouble!r}"
            return check()

        wait_for(is_over, what, START_SECONDS)

    def take(self, runs: int) -> list[Seen]:
        self.wait(lambda: len(self.seen) >= runs, f"{runs} runs")
        taken, self.seen = self.seen, []
        assert len(taken) == len({each.order.run for each in taken}) == runs, f"{len(taken)} runs came, not {runs}"
        return taken

    async def serve(self) -> None:
        dialling = asyncio.Semaphore(DIAL_AT_ONCE)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
            tasks = [asyncio.create_task(self._be(number, http, dialling)) for number in range(len(self.apps))]
            await asyncio.to_thread(self.leave.wait)
            for task in tasks:
                task.cancel()

    async def _be(self, number: int, http: aiohttp.ClientSession, dialling: asyncio.Semaphore) -> None:
        app = self.apps[number]
        hello = wire.Hello(
            version=wire.VERSION,
            name=f"e{number}",
            process=f"p{number}",
            handlers={"noop": ["all"]},
            pools={"all": ROOM},
        )
        try:
            async with dialling:
                url, token = self.rig.admin + wire.PATH.format(app=app), f"Bearer {self.rig.token}-{app}"
                link = await http.ws_connect(url, headers={"Authorization": token}, max_msg_size=wire.MAX_FRAME_BYTES)
                await link.send_bytes(wire.encode(hello))
                answer = wire.decode_from_server(await link.receive_bytes())
                assert isinstance(answer, wire.Welcome), answer
            self.welcomed += 1
            reports = count(1)
            while True:
                if orders := wire.decode_from_server(await link.receive_bytes()).runs:
                    now, clock = time.time(), int(time.monotonic() * 1000)
                    self.seen.extend(Seen(order, number, now) for order in orders)
                    results = [wire.Result(order.run, _outcome(order), clock, clock) for order in orders]
                    await link.send_bytes(wire.encode(wire.Report(number=next(reports), clock=clock, results=results)))
        except Exception as error:
            self.trouble = error


def _outcome(order: wire.Order) -> wire.ResultState:
    return "failed" if order.params == "fail" and order.attempt == 1 else "succeeded"


@contextmanager
def connected(rig: Rig, apps: list[str]) -> Iterator[Crowd]:
    """One executor for each entry, in the app of that name, which is made first."""
    rig.apply(apps=[{"name": app, "token": f"{rig.token}-{app}"} for app in sorted(set(apps))])
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    crowd = Crowd(rig, apps)
    thread = threading.Thread(target=asyncio.run, args=[crowd.serve()])
    try:
        with rig.timed(f"connecting {len(apps):,} executors"):
            thread.start()
            crowd.wait(lambda: crowd.welcomed == len(apps), "the executors to connect")
        yield crowd
    finally:
        crowd.leave.set()
        thread.join()
