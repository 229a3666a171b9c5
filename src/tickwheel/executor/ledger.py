"""The runs that this executor holds, from their order to their result. It runs on the link's loop."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from tickwheel.executor.handlers import Ending
from tickwheel.executor.logs import Log
from tickwheel.executor.outbox import Outbox, clock
from tickwheel.executor.server import Server
from tickwheel.model.values import clean_message
from tickwheel.wire import Order, Result, ResultState, StopReason, Value, script_handler

log = logging.getLogger("tickwheel.executor")

POSTED_LOG_CHARS = 1_000_000
"""How much text handlers in this process may have posted to the link's loop before they wait for it."""
CHARS_PER_POST = 200
"""The memory that a post takes beside its text."""
STOPPED_RESULT_SECONDS = 8
"""How long after a stop a result may wait for its log. The server gives the run up after 15 s."""

Why = StopReason | Literal["drain"]
STOPPED: dict[Why, tuple[ResultState, str]] = {
    "kill": ("killed", "stopped on request"),
    "replaced": ("killed", "stopped to make way for a later fire"),
    "timeout": ("timed_out", "stopped at its timeout"),
    "drain": ("failed", "stopped because its executor was shutting down and the drain timeout had passed"),
}


class Mailbox:
    """Carries calls from other threads to a loop, in order, with one wake-up for however many pile up."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._rung = False

    def post(self, function: Callable[..., object], *arguments: object) -> None:
        self._calls.append((function, arguments))
        if not self._rung:
            self._rung = True
            try:
                self._loop.call_soon_threadsafe(self._deliver)
            except RuntimeError:  # the loop has closed under a thread that would not stop
                self._calls = deque(maxlen=0)

    def _deliver(self) -> None:
        self._rung = False
        for _ in range(len(self._calls)):
            function, arguments = self._calls.popleft()
            try:
                function(*arguments)
            except Exception:
                log.exception("internal error")


class Runner:
    """One way to run handlers. It tells the ledger when a run has started and when it has ended."""

    def __init__(self, ledger: "Ledger") -> None:
        self.ledger = ledger
        self.waiting: deque[Held] = deque()
        """Runs that were submitted and have not begun. The thread that removes a run from here owns it."""

    def submit(self, held: "Held") -> None:
        raise NotImplementedError

    def interrupt(self, held: "Held") -> None:
        """End a run that has begun, if this runner has a way beyond setting `run.cancelled`."""


@dataclass(slots=True)
class Pool:
    name: str
    size: int
    used: int = 0


@dataclass(slots=True, eq=False)
class Offer:
    """A handler as the server knows it."""

    runner: Runner
    pools: list[Pool]
    queue: "deque[Held]" = field(default_factory=deque)
    """Runs that arrived while one of the pools was full."""

    def has_room(self) -> bool:
        for pool in self.pools:  # noqa: SIM110  (a generator costs three times as much, for every run)
            if pool.used >= pool.size:
                return False
        return True


class Held:
    """A run that was received and has not ended. It is also the `RunContext` of a handler in this process."""

    __slots__ = ("cancelled", "ledger", "log", "offer", "open", "order", "received", "started", "timer", "why")

    def __init__(self, ledger: "Ledger", order: Order, offer: Offer) -> None:
        self.ledger = ledger
        self.order = order
        self.offer = offer
        self.received = clock()
        self.started: int | None = None
        self.open = True
        """False once it has a result, or was handed back or dropped. Nothing more is reported about it then."""
        self.cancelled = False
        self.why: Why | None = None
        self.log: Log | None = None
        self.timer: asyncio.TimerHandle | None = None

    @property
    def workflows(self) -> Server:
        return self.ledger.server

    def write(self, text: str) -> None:
        self.ledger.post_log(self, text)

    def advance(self, fraction: float) -> None:
        self.ledger.post(self.ledger.advance, self, fraction)


class Ledger:
    def __init__(self, outbox: Outbox, server: Server, echo: Callable[[str], None] | None = None) -> None:
        self.loop = asyncio.get_running_loop()
        self.server = server
        self.post = Mailbox(self.loop).post
        self.offers: dict[str, Offer] = {}
        self.open: dict[int, Held] = {}
        self.active: set[Held] = set()
        """The runs that were given to a runner and have not ended. After `drop_all` some are no longer open."""
        self.report_failure: Callable[[Order, str, str | None], None] | None = None
        """Is told the outcome and cause of each failure that no hook has reported."""
        self._outbox = outbox
        self._echo = echo
        self._backlog: set[Offer] = set()
        self._posted_chars = 0

    def receive(self, order: Order) -> None:
        if order.run in self.open or order.run in self._outbox.ended:
            return
        name = order.handler if order.script is None else script_handler(order.script.language)
        offer = self.offers.get(name)
        if self._outbox.draining:
            self._outbox.hand_back(order.run)
        elif offer is None:
            message = clean_message(f"this executor does not offer the handler {name!r}")
            self._outbox.add_result(Result(order.run, "failed", None, clock(), message))
        else:
            held = self.open[order.run] = Held(self, order, offer)
            if offer.has_room():
                self._submit(held)
            else:
                offer.queue.append(held)
                self._backlog.add(offer)

    def _submit(self, held: Held) -> None:
        for pool in held.offer.pools:
            pool.used += 1
        self.active.add(held)
        held.offer.runner.submit(held)

    def _release(self, held: Held) -> None:
        self.active.remove(held)
        for pool in held.offer.pools:
            pool.used -= 1
        while self._backlog and (ready := [offer for offer in self._backlog if offer.has_room()]):
            oldest = min(ready, key=lambda offer: offer.queue[0].received).queue[0]
            self._unqueue(oldest)
            self._submit(oldest)

    def _unqueue(self, held: Held) -> None:
        held.offer.queue.remove(held)
        if not held.offer.queue:
            self._backlog.remove(held.offer)

    def _withdraw(self, held: Held) -> bool:
        """Take back a run that has not begun. False if it has."""
        if held not in self.active:
            self._unqueue(held)
            return True
        # Another thread may be taking from the deque; `remove` is atomic, and raises if it lost the race.
        with suppress(ValueError):
            held.offer.runner.waiting.remove(held)
            self._release(held)
            return True
        return False

    def started(self, held: Held, at: int) -> None:
        held.started = at
        if held.open:
            self._outbox.add_start(held.order.run, at)
            if held.order.timeout_ms:
                left_ms = at + held.order.timeout_ms + 2 - clock()  # 2 ms more, since both clocks round
                held.timer = self.loop.call_later(left_ms / 1000, self.stop, held, "timeout")

    def post_log(self, held: Held, text: str) -> None:
        """`write`, for other threads. It slows a handler that logs faster than this loop can store the text.

        The handler never waits for the server. The count is rough, since threads change it without a lock.
        """
        self.post(self.write, held, text)
        self._posted_chars += len(text) + CHARS_PER_POST
        if self._posted_chars > POSTED_LOG_CHARS and not self.loop.is_closed():
            stored = threading.Event()
            self.post(self._caught_up, stored)
            stored.wait(1)  # not for ever: the loop may be closing, or need a lock that the handler holds

    def _caught_up(self, stored: threading.Event) -> None:
        self._posted_chars = 0
        stored.set()

    def write(self, held: Held, text: str) -> None:
        if held.open and text:
            if held.log is None:
                held.log = Log(held.order.run, self._outbox.spool)
            self._outbox.add_log(held.log, text)
            if self._echo:
                self._echo(text)

    def advance(self, held: Held, fraction: float) -> None:
        if held.open:
            self._outbox.add_progress(held.order.run, fraction)

    def ended(self, held: Held, ending: Ending, at: int) -> None:
        """Called once the handler, and any process that is stopped with it, has ended."""
        if held.timer is not None:
            held.timer.cancel()
        self._close(held, "succeeded" if ending.succeeded else "failed", ending, at)
        self._release(held)

    def _close(self, held: Held, outcome: ResultState, ending: Ending, at: int) -> None:
        if not held.open:
            return
        _, message, text, error, retry, span, reported = ending
        if held.why is not None:
            outcome, cause = STOPPED[held.why]
            message = clean_message(f"{cause}: {message}") if message else cause
            text = error = retry = None
        held.open = False
        del self.open[held.order.run]
        value = Value(text, None, error) if text or error else None
        self._outbox.add_result(Result(held.order.run, outcome, held.started, at, message, value, retry, span))
        if self.report_failure and not reported and outcome in ("failed", "timed_out"):
            # What a stopped handler returned, or a web server answered, may be private.
            public = STOPPED[held.why][1] if held.why else None if held.order.handler == "http" else message
            self.post(self.report_failure, held.order, outcome, public)
        if self._echo:
            self._echo(f"run {held.order.run} of {held.order.job} {outcome}{f': {message}' if message else ''}\n")

    def stop_by_id(self, run: int, why: Why) -> None:
        if (held := self.open.get(run)) is not None:
            self.stop(held, why)
        self.loop.call_later(STOPPED_RESULT_SECONDS, self._outbox.send_ahead_of_log, run)

    def stop(self, held: Held, why: Why) -> None:
        if held.why is not None:
            if why == "kill":  # a killed run is never retried, whatever else was stopping it
                held.why = why
            return
        held.why = why
        held.cancelled = True
        if self._withdraw(held):
            self._close(held, "killed", Ending(False, "it had not started"), clock())
        else:
            held.offer.runner.interrupt(held)

    def _queued_first(self) -> list[Held]:
        """The open runs, queued ones first. Otherwise stopping an active run would start a queued one in its place."""
        return sorted(self.open.values(), key=self.active.__contains__)

    def drain(self) -> None:
        self._outbox.drain()
        for held in self._queued_first():
            if self._withdraw(held):
                held.open = False
                del self.open[held.order.run]
                self._outbox.hand_back(held.order.run)

    def stop_all(self, why: Why) -> None:
        for held in self._queued_first():
            self.stop(held, why)

    def drop_all(self) -> None:
        """Stop and forget every run: its id may mean another run from now on."""
        self.stop_all("kill")
        for held in self.open.values():
            held.open = False
        self.open.clear()
        self._outbox.clear()
