"""The executor alone, fed by a stub server: no-op runs a second, added latency, import time and memory.

The stub runs on one core, and the executor with its workers on another. Added latency is from just before an order
is sent until the handler's first line, one run at a time.
"""

import argparse
import asyncio
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp
import msgspec
import psutil
import uvloop
from aiohttp import web
from websockets.asyncio.server import ServerConnection, serve

from tickwheel import wire

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 60
PYXXL_AT_ONCE = 64


class Feed:
    """Keeps an executor as full as it may be, and counts what comes back."""

    def __init__(self) -> None:
        self.sent = 0
        self.done = 0
        self.last_message = ""
        self.failure: str | None = None
        self.news = asyncio.Event()
        self.connected = asyncio.Event()

    def room(self, handler: str) -> int:
        raise NotImplementedError

    async def send(self, handler: str, count: int) -> None:
        raise NotImplementedError

    def count(self, succeeded: bool, message: str | None) -> None:
        self.done += 1
        self.last_message = message or ""
        if not succeeded:
            self.failure = f"a run failed: {message}"
        self.news.set()

    async def pump(self, handler: str, *, runs: int = sys.maxsize, seconds: float = float("inf")) -> float:
        """Runs a second, from the first order to the last result."""
        began, first = time.monotonic(), self.sent
        room = self.room(handler)
        while True:
            self.news.clear()
            wanted = first + runs - self.sent if time.monotonic() - began < seconds else 0
            if count := min(wanted, room - (self.sent - self.done)):
                await self.send(handler, count)
            if self.failure:
                raise RuntimeError(self.failure)
            if self.done == self.sent and not wanted:
                return (self.sent - first) / (time.monotonic() - began)
            if self.done < self.sent:
                await asyncio.wait_for(self.news.wait(), PATIENCE_SECONDS)

    async def latencies_ms(self, handler: str, samples: int) -> list[float]:
        found = []
        for _ in range(samples):
            await asyncio.sleep(0.005)
            before = time.monotonic()
            await self.pump(handler, runs=1)
            found.append((float(self.last_message) - before) * 1000)
        return found


class NativeFeed(Feed):
    async def converse(self, link: ServerConnection) -> None:
        self.link = link
        self.hello = wire.decode_from_executor(await link.recv(), wire.Hello)
        await link.send(wire.encode(wire.Welcome(version=wire.VERSION, cluster="bench", epoch=1)))
        self.connected.set()
        decode = msgspec.json.Decoder(wire.Report).decode
        async for frame in link:
            report = decode(frame)
            await link.send(wire.encode(wire.Orders(acknowledged=report.number)))
            for result in report.results:
                self.count(result.outcome == "succeeded", result.message)
            if report.leaving:
                return

    def room(self, handler: str) -> int:
        return min(self.hello.pools[pool] for pool in self.hello.handlers[handler])

    async def send(self, handler: str, count: int) -> None:
        ids = range(self.sent + 1, self.sent + 1 + count)
        self.sent += count
        orders = [wire.Order(run, "noop", handler, "", 0, 1, 0, 1, 0) for run in ids]
        await self.link.send(wire.encode(wire.Orders(runs=orders)))


class XxlFeed(Feed):
    session: aiohttp.ClientSession

    async def answer(self, request: web.Request) -> web.Response:
        if request.path.endswith("/callback"):
            for result in await request.json():
                self.count(result["handleCode"] == 200, result["handleMsg"])
        self.connected.set()
        return web.json_response({"code": 200, "msg": None})

    def room(self, handler: str) -> int:
        return PYXXL_AT_ONCE

    async def send(self, handler: str, count: int) -> None:
        ids = range(self.sent + 1, self.sent + 1 + count)
        self.sent += count
        await asyncio.gather(*(self._post(handler, run) for run in ids))

    async def _post(self, handler: str, run: int) -> None:
        order = {
            "jobId": run % 1000,  # many jobs, since the runs of one job take turns
            "executorHandler": handler,
            "executorParams": "",
            "executorBlockStrategy": "SERIAL_EXECUTION",
            "executorTimeout": 0,
            "logId": run,
            "logDateTime": 0,
            "glueType": "BEAN",
            "broadcastIndex": 0,
            "broadcastTotal": 1,
        }
        async with self.session.post("/run", json=order) as response:
            if (answer := await response.json())["code"] != 200:
                raise RuntimeError(f"pyxxl refused a run: {answer}")


@contextmanager
def _own_core() -> Iterator[set[int] | None]:
    """Pins this process to one core, and gives another for the executor."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) < 2:
        yield None
        return
    os.sched_setaffinity(0, cores[:1])
    try:
        yield {cores[1]}
    finally:
        os.sched_setaffinity(0, cores)


@asynccontextmanager
async def _program(feed: Feed, *arguments: str) -> AsyncIterator[psutil.Process]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("TICKWHEEL_")}
    with _own_core() as core, tempfile.TemporaryFile() as output:
        process = subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=env, stdout=output, stderr=output)
        try:
            if core:
                os.sched_setaffinity(process.pid, core)
            await asyncio.wait_for(feed.connected.wait(), PATIENCE_SECONDS)
            yield psutil.Process(process.pid)
        except Exception:
            output.seek(max(0, output.seek(0, os.SEEK_END) - 2000))
            print(output.read().decode(errors="replace"), file=sys.stderr)
            raise
        finally:
            process.terminate()
            try:
                await asyncio.to_thread(process.wait, 10)
            finally:
                process.kill()


@asynccontextmanager
async def tickwheel() -> AsyncIterator[tuple[Feed, psutil.Process]]:
    feed = NativeFeed()
    async with serve(feed.converse, "127.0.0.1", 0, compression=None, max_size=wire.MAX_FRAME_BYTES) as server:
        url = f"http://127.0.0.1:{next(iter(server.sockets)).getsockname()[1]}"
        command = ["-m", "tickwheel", "executor", "bench.executor_handlers:executor", "--server", url, "--token", "t"]
        async with _program(feed, *command) as process:
            yield feed, process


@asynccontextmanager
async def pyxxl() -> AsyncIterator[tuple[Feed, psutil.Process]]:
    feed = XxlFeed()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    runner = web.ServerRunner(web.Server(feed.answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    admin = f"http://127.0.0.1:{runner.addresses[0][1]}/api/"
    try:
        with tempfile.TemporaryDirectory() as folder:
            async with (
                _program(feed, "-m", "bench.executor_handlers", admin, str(port), folder) as process,
                aiohttp.ClientSession(f"http://127.0.0.1:{port}") as feed.session,
            ):
                await asyncio.sleep(1)  # it registers before it listens
                yield feed, process
    finally:
        await runner.cleanup()


def import_ms() -> float:
    code = "import time; t = time.perf_counter(); import tickwheel; print((time.perf_counter() - t) * 1000)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def _megabytes(process: psutil.Process) -> float:
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 2**20


async def measure(seconds: float, samples: int, memory_runs: int) -> None:
    print(f"{'executor':<10} {'handler':<8} {'runs/s':>8} {'added p50 ms':>13} {'p99 ms':>8}")
    for start, handlers in ((tickwheel, ("async", "thread", "process")), (pyxxl, ("async", "thread"))):
        for handler in handlers:
            async with start() as (feed, _):
                await feed.pump(handler, runs=20)
                centiles = statistics.quantiles(await feed.latencies_ms(handler, samples), n=100, method="inclusive")
                await feed.pump(handler, seconds=seconds / 5)
                rate = await feed.pump(handler, seconds=seconds)
            print(f"{start.__name__:<10} {handler:<8} {rate:>8,.0f} {centiles[49]:>13.2f} {centiles[98]:>8.2f}")
    print(f"import tickwheel: {import_ms():.0f} ms")
    async with tickwheel() as (feed, process):
        print("memory of the executor and its workers, with 60% async, 30% thread and 10% process runs:")
        for _ in range(5):
            for handler, share in (("async", 0.6), ("thread", 0.3), ("process", 0.1)):
                await feed.pump(handler, runs=round(memory_runs / 5 * share))
            own, others = process.memory_info().rss / 2**20, len(process.children())
            total = _megabytes(process)
            print(f"  after {feed.done:>9,} runs: {own:.1f} MB, and {total - own:.1f} MB in {others} child processes")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.executor", description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each rate")
    parser.add_argument("--samples", type=int, default=500, help="for each latency")
    parser.add_argument("--memory-runs", type=int, default=1_000_000)
    options = parser.parse_args(arguments or [])
    uvloop.run(measure(options.seconds, options.samples, options.memory_runs))


if __name__ == "__main__":
    main(sys.argv[1:])
