"""A running executor: one thread whose loop holds the link and the ledger, from start-up to the end of the drain."""

import asyncio
import inspect
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tickwheel.errors import Invalid
from tickwheel.executor import telemetry
from tickwheel.executor.allowance import Allowance, read_allowance
from tickwheel.executor.children import Nursery
from tickwheel.executor.declarations import Declarations
from tickwheel.executor.handlers import Handler
from tickwheel.executor.inprocess import Tasks, Threads
from tickwheel.executor.ledger import Ledger, Offer, Pool, Runner
from tickwheel.executor.link import Link
from tickwheel.executor.processes import SHUTDOWN_SECONDS, Processes
from tickwheel.executor.programs import Programs
from tickwheel.executor.run import capture_logging
from tickwheel.executor.server import Access
from tickwheel.executor.settings import Settings
from tickwheel.executor.warden_process import WardenProcess, mark_environment
from tickwheel.wire import script_handler

log = logging.getLogger("tickwheel.executor")

TEND_SECONDS = 1
KILL_SECONDS = 1
"""The time allowed for killing a process once its `stop_grace` has passed."""
LAST_REPORT_SECONDS = 2


class Service:
    def __init__(
        self,
        executor: Declarations,
        settings: Settings,
        *,
        host_loop: asyncio.AbstractEventLoop | None = None,
        give_up: bool = False,
        echo: Callable[[str], None] | None = None,
    ) -> None:
        self._executor = executor
        self._settings = settings
        self._host_loop = host_loop
        self._give_up = give_up
        self._echo = echo
        self._allowance = read_allowance(settings.allow)
        self._handlers = dict(executor.handlers)
        if self._allowance.hosts:
            self._handlers["http"] = _http_handler(self._allowance)
        if not settings.token:
            made_by = f"`tickwheel apps create {executor.app}`, or for an app that exists `tickwheel apps token`"
            raise Invalid(f"no token; set TICKWHEEL_TOKEN to one made by {made_by}")
        if not (self._handlers or self._allowance.languages or self._allowance.command):
            raise Invalid("this executor has nothing to offer; give it a handler, or allow scripts, command or http")
        executor.server.use(Access(settings.server, settings.token))
        usual = settings.isolation or ("process" if settings.import_as else "thread")
        self._kinds = {
            name: "async" if handler.is_async else handler.isolation or usual
            for name, handler in self._handlers.items()
        }
        if "process" in self._kinds.values() and not settings.import_as:
            raise Invalid('worker processes must import the executor; give it import_as="MODULE:ATTRIBUTE"')
        for handler in executor.handlers.values():
            handler.prepare()
        self._link: Link | None = None
        self._processes: Processes | None = None
        self._deadline = math.inf
        self._loop = _new_event_loop()
        self._told_to_drain = asyncio.Event()
        self.ready: Future[None] = Future()
        self.ended: Future[None] = Future()
        self.ready.set_running_or_notify_cancel()  # so that a waiter who gives up cannot cancel it

    @property
    def connected(self) -> bool:
        return self._link is not None and self._link.connected

    def start(self) -> None:
        mark_environment()
        threading.Thread(target=self._main, name="tickwheel-link", daemon=True).start()

    def drain(self, timeout_seconds: float | None = None) -> None:
        """Begin to drain, or bring the deadline forward. Any thread, or a signal handler, may call it."""
        timeout = self._settings.drain_timeout if timeout_seconds is None else timeout_seconds
        self._deadline = min(self._deadline, time.monotonic() + timeout)
        with suppress(RuntimeError):  # it has ended already
            self._loop.call_soon_threadsafe(self._told_to_drain.set)

    def _main(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._live())
        except BaseException as error:
            if not self.ready.done():
                self.ready.set_exception(error)
            elif not self._give_up:
                log.exception("the executor has stopped")
            self.ended.set_exception(error)
        else:
            if not self.ready.done():
                self.ready.set_result(None)
            self.ended.set_result(None)

    async def _live(self) -> None:
        link = self._link = Link(self._executor.app, self._executor.jobs, self._settings, give_up=self._give_up)
        ledger = Ledger(link.outbox, self._executor.server, self._echo)
        async with AsyncExitStack() as stack:
            self._prove_alive(stack)
            warden = WardenProcess()
            warden.start()
            stack.push_async_callback(lambda: warden.close(has_runs=bool(ledger.active) or link.outbox.owes_runs))
            stack.callback(asyncio.create_task(self._tend(warden)).cancel)
            told = asyncio.create_task(self._told_to_drain.wait())
            working = asyncio.create_task(self._work(link, ledger, warden, stack))
            stack.callback(working.cancel)
            await asyncio.wait([told, working], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                working.result()
            if link.welcomed:
                await self._drain(link, ledger)
            working.cancel()
            await asyncio.wait([working])
            link.connected = False

    async def _work(self, link: Link, ledger: Ledger, warden: WardenProcess, stack: AsyncExitStack) -> None:
        settings, kinds = self._settings, set(self._kinds.values())
        nursery = Nursery(warden)
        stack.push_async_callback(nursery.close, SHUTDOWN_SECONDS + KILL_SECONDS)
        tasks = Tasks(ledger, self._handlers, self._host_loop, settings.stop_grace)
        stack.callback(tasks.close)
        threads = Threads(ledger, self._handlers)
        stack.callback(threads.close)
        process_pool = Pool("processes", settings.processes)
        ways: dict[str, tuple[Runner, list[Pool]]] = {
            "async": (tasks, []),
            "thread": (threads, [Pool("threads", settings.threads)]),
        }

        only_in_workers = {self._kinds[name] for name in self._executor.handlers} == {"process"}
        for hook in self._executor.startup_hooks:
            await _call_hook(hook, tasks, skip_plain=only_in_workers)
        stack.push_async_callback(self._shut_down, tasks, only_in_workers)
        self._executor.set_hooks(django=settings.django)
        if telemetry.uses_sentry():
            ledger.report_failure = partial(telemetry.report_ending, self._executor.app)
        if "process" in kinds and settings.import_as:
            self._processes = Processes(ledger, nursery, settings, settings.import_as)
            ways["process"] = self._processes, [process_pool]
            stack.callback(self._close_processes)
            await self._processes.warm_up()

        everything = Pool("all", settings.concurrency)
        for name, handler in self._handlers.items():
            runner, pools = ways[self._kinds[name]]
            own = [Pool(f"handler:{name}", handler.concurrency)] if handler.concurrency else []
            ledger.offers[name] = Offer(runner, [everything, *pools, *own])
        programs = Programs(ledger, nursery, settings)
        for name in [*map(script_handler, sorted(self._allowance.languages)), *["command"] * self._allowance.command]:
            ledger.offers[name] = Offer(programs, [everything, process_pool])
        capture_logging()  # after the hooks: `basicConfig` does nothing once the root logger has a handler
        self.ready.set_result(None)
        await link.keep_up(ledger, lambda: warden.send_on_death(link.death_notice()))

    def _close_processes(self) -> None:
        if self._processes is not None:
            self._processes.close()
            self._processes = None

    async def _shut_down(self, tasks: Tasks, only_in_workers: bool) -> None:
        for hook in self._executor.shutdown_hooks:
            try:
                await asyncio.wait_for(_call_hook(hook, tasks, skip_plain=only_in_workers), SHUTDOWN_SECONDS)
            except Exception:
                log.exception("a shutdown hook failed")
        self._executor.hooks_are_set = False
        with suppress(TimeoutError):
            await asyncio.wait_for(_call_hook(telemetry.flush, tasks, skip_plain=False), 2 * telemetry.FLUSH_SECONDS)

    def _prove_alive(self, stack: AsyncExitStack) -> None:
        if self._settings.liveness_file:
            path = Path(self._settings.liveness_file)
            try:
                path.touch()
            except OSError as error:
                raise Invalid(f"liveness_file: {error}") from None
            stack.callback(path.unlink, missing_ok=True)

    async def _tend(self, warden: WardenProcess) -> None:
        while True:
            await asyncio.sleep(TEND_SECONDS)
            warden.restart_if_killed()
            try:
                if self._processes is not None:
                    self._processes.tend(draining=self._told_to_drain.is_set())
                if self._settings.liveness_file:
                    Path(self._settings.liveness_file).touch()
            except OSError as error:
                log.warning("cannot touch the liveness file: %s", error)

    async def _drain(self, link: Link, ledger: Ledger) -> None:
        outbox = link.outbox
        ledger.drain()
        log.info("draining: %d runs to finish", len(ledger.active))
        await _until(lambda: not ledger.active or time.monotonic() >= self._deadline)
        ledger.stop_all("drain")
        await _until(lambda: not ledger.active, self._settings.stop_grace + KILL_SECONDS)
        if ledger.active:
            # They have not stopped, so there is no result to give. The warden reports them once the process ends.
            log.error("leaving runs that would not stop: %s", ", ".join(str(held.order.run) for held in ledger.active))
        else:
            outbox.leave()
        await _until(lambda: not outbox.owes_runs or time.monotonic() >= self._deadline)
        for run in outbox.ended:  # time is up, and a result matters more than the rest of its log
            outbox.send_ahead_of_log(run)
        await _until(lambda: outbox.delivered, LAST_REPORT_SECONDS)
        if outbox.ended:
            log.error("leaving with %d results that no server took", len(outbox.ended))


def _new_event_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:  # the SDK does not depend on it, since it would double the SDK's size
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _http_handler(allowance: Allowance) -> Handler:
    try:
        from aiohttp import ClientHandlerType  # noqa: F401  # new in 3.12, like the hook that checks redirects
    except ImportError:
        raise Invalid("allow: the http handler needs aiohttp 3.12 or later; install tickwheel-sdk[http]") from None
    from tickwheel.executor.http_handler import http_handler

    return http_handler(allowance)


async def _until(condition: Callable[[], bool], timeout_seconds: float = math.inf) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


async def _call_hook(hook: Callable[[], Any], tasks: Tasks, *, skip_plain: bool) -> None:
    if inspect.iscoroutinefunction(hook):
        await tasks.perform(hook())
    elif not skip_plain:
        # A daemon thread of its own: blocking libraries may refuse a thread with an event loop, and a hook that hangs
        # must not keep the process from exiting.
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def call() -> None:
            try:
                hook()
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        threading.Thread(target=call, name="tickwheel-hook", daemon=True).start()
        await asyncio.wrap_future(done)
