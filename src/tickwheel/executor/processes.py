"""Runs plain handlers in worker processes, which are started on demand, reused, and retired when idle."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
from collections import deque

import msgspec

from tickwheel.errors import Unavailable
from tickwheel.executor.children import Child, Nursery, describe_exit
from tickwheel.executor.handlers import Ending
from tickwheel.executor.ledger import Held, Ledger, Runner
from tickwheel.executor.outbox import clock
from tickwheel.executor.settings import Settings
from tickwheel.executor.worker_messages import Brief, Done, Progress, Ready
from tickwheel.wire import encode

log = logging.getLogger("tickwheel.executor")

GROW_AFTER_MS = 20
"""How long a run waits before a worker is started for it. A busy worker often comes free sooner than that."""
LONG_RUN_MS = 500
MAX_STARTING = max(4, os.cpu_count() or 1)
START_UP_MS = 300_000
SHUTDOWN_SECONDS = 10
_PROGRAM = (
    "import sys; [s.reconfigure(encoding='utf-8', errors='replace') for s in (sys.stdout, sys.stderr)]; "
    "from tickwheel.executor.worker import main; main()"
)
_decode = msgspec.json.Decoder(Ready | Progress | Done).decode


class Worker(asyncio.Protocol):
    """The executor's side of one worker process."""

    def __init__(self, pool: "Processes", brief: Brief) -> None:
        self._pool = pool
        self._ledger = pool.ledger
        self._partial = b""
        self._transport: asyncio.WriteTransport | None = None
        self._done: Done | None = None
        self.held: Held | None = None
        self.since = clock()
        self.retiring = False
        self.start_up_error: str | None = None
        self._socket, theirs = socket.socketpair()

        def launch(output: int) -> "subprocess.Popen[bytes]":
            argument = encode(msgspec.structs.replace(brief, socket=theirs.fileno(), output=output))
            return subprocess.Popen(
                [sys.executable, "-u", "-P", "-c", _PROGRAM, argument],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), output),
                start_new_session=True,
            )

        with theirs:
            self._child = Child(pool.nursery, launch, self._on_output)

    async def live(self) -> None:
        transport, _ = await self._ledger.loop.create_unix_connection(lambda: self, sock=self._socket)
        status = await self._child.wait()
        transport.abort()
        self._pool.bury(self, status)
        if (held := self.held) is None:
            return
        if self._done is not None:
            self._ledger.ended(held, self._done.ending, clock())
            return
        if held.cancelled:
            message = "its worker process was ended"
        else:
            message = f"its worker process {describe_exit(status)}"
            if status == -signal.SIGKILL:
                message += ", which is how the system ends a process when memory runs out"
        self._ledger.ended(held, Ending(False, message), clock())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]
        self._transport.write(encode(self._ledger.server.access) + b"\n")  # type: ignore[union-attr]
        if self.retiring:
            self._hang_up()

    def run(self, held: Held) -> None:
        assert self._transport is not None
        self.held = held
        self._ledger.started(held, clock())
        if not self._transport.is_closing():  # if it is closing, the worker has died and `live` fails the run
            self._transport.write(encode(held.order) + b"\n")

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            message, held = _decode(line), self.held
            if isinstance(message, Ready):
                self.start_up_error = message.error
                if message.error is None:
                    self._pool.welcome(self)
            elif held is None:
                continue
            elif isinstance(message, Progress):
                if message.run == held.order.run:
                    self._ledger.advance(held, message.fraction)
            elif held.cancelled:
                self._done = message  # reported by `live`, once the worker and its children are dead
            else:
                self._child.flush_output()
                self.held = None
                self._pool.employ(self)
                self._ledger.ended(held, message.ending, clock())

    def eof_received(self) -> None:
        self._pool.set_aside(self)

    def _on_output(self, text: str) -> None:
        if self.held is not None:
            self._ledger.write(self.held, text)
        elif text:
            log.info("a worker wrote, outside any run: %s", text.rstrip())

    def retire(self, grace_seconds: float) -> None:
        self.retiring = True
        self._pool.set_aside(self)
        self._child.stop(grace_seconds, self._hang_up)

    def _hang_up(self) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write_eof()


class Processes(Runner):
    def __init__(self, ledger: Ledger, nursery: Nursery, settings: Settings, target: str) -> None:
        super().__init__(ledger)
        self.nursery = nursery
        self._settings = settings
        path = [os.path.abspath(entry) for entry in sys.path]
        self._brief = Brief(target, path, settings.django, settings.worker_memory_mb, -1, -1)
        self._limit = min(settings.processes, settings.concurrency)
        self._workers: set[Worker] = set()
        self._starting: set[Worker] = set()
        self._idle: deque[Worker] = deque()
        self._growth: asyncio.TimerHandle | None = None
        self._first_start = asyncio.Event()
        self._trouble: str | None = None
        self._closed = False
        self._taken = 0
        """How many waiting runs have got a worker since `_grow` last ran."""

    async def warm_up(self) -> None:
        self._spawn()
        await self._first_start.wait()
        if self._trouble:
            raise Unavailable(self._trouble)

    def submit(self, held: Held) -> None:
        if self._idle:
            self._idle.pop().run(held)
        else:
            self.waiting.append(held)
            self._grow_soon()

    def interrupt(self, held: Held) -> None:
        for worker in self._workers:
            if worker.held is held:
                worker.retire(self._settings.stop_grace)

    def welcome(self, worker: Worker) -> None:
        self._trouble = None
        self._first_start.set()
        if worker in self._starting:
            self._starting.remove(worker)
            self.employ(worker)

    def employ(self, worker: Worker) -> None:
        if worker.retiring or worker not in self._workers:
            return
        if self.waiting:
            self._taken += 1
            worker.run(self.waiting.popleft())
        else:
            worker.since = clock()
            self._idle.append(worker)

    def set_aside(self, worker: Worker) -> None:
        if worker in self._idle:
            self._idle.remove(worker)

    def bury(self, worker: Worker, status: int) -> None:
        self._workers.remove(worker)
        self.set_aside(worker)
        if worker in self._starting:
            self._starting.remove(worker)
            if not self._closed:
                self._could_not_start(worker.start_up_error or f"it {describe_exit(status)}")

    def _could_not_start(self, cause: str) -> None:
        self._trouble = f"a worker process could not start: {cause}"
        if self._first_start.is_set():
            log.error("%s", self._trouble)
        self._first_start.set()
        if self.waiting:  # each failed start fails one waiting run, so that none waits for ever
            self.ledger.ended(self.waiting.popleft(), Ending(False, self._trouble), clock())

    def _spawn(self) -> None:
        try:
            worker = Worker(self, self._brief)
        except OSError as error:
            return self._could_not_start(str(error))
        self._workers.add(worker)
        self._starting.add(worker)
        return self.nursery.look_after(worker.live())

    def _grow_soon(self) -> None:
        if self._growth is None:
            self._growth = self.ledger.loop.call_later(GROW_AFTER_MS / 1000, self._grow)

    def _grow(self) -> None:
        self._growth = None
        overdue = sum(clock() - held.received >= GROW_AFTER_MS - 1 for held in self.waiting)
        # Starting a worker takes about four of these rounds. Leave out the runs that present workers will take by then.
        overdue, self._taken = overdue - 4 * self._taken, 0
        room = self._limit - len(self._workers)
        for _ in range(min(min(overdue, MAX_STARTING) - len(self._starting), room)):
            self._spawn()
        if self.waiting:
            self._grow_soon()

    def tend(self, *, draining: bool) -> None:
        """Retire workers that are not needed, and keep one ready, so that the next run need not wait for an import."""
        now = clock()
        while len(self._idle) > 1 and now - self._idle[0].since > self._settings.worker_idle * 1000:
            self._idle[0].retire(SHUTDOWN_SECONDS)
        for worker in self._starting:
            if now - worker.since > START_UP_MS:
                worker.start_up_error = f"its import and start-up hooks took over {START_UP_MS // 1000} s"
                worker.retire(0)
        soon_free = any(each.held is None or now - each.held.received < LONG_RUN_MS for each in self._workers)
        if not (soon_free or self._trouble or draining) and len(self._workers) < self._limit:
            self._spawn()

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            worker.retire(self._settings.stop_grace if worker in self._starting else SHUTDOWN_SECONDS)
