"""A worker process: imports the user's module, then runs plain handlers one at a time.

Orders and answers are lines of JSON on a socket. The executor sends nothing during a run, and stops one by closing
its end, so "the socket can be read" is `run.cancelled`, and no thread has to listen.
"""

import faulthandler
import logging
import os
import resource
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import msgspec

from tickwheel.executor import telemetry
from tickwheel.executor.api import Executor, plain
from tickwheel.executor.handlers import Ending
from tickwheel.executor.loading import load_executor, set_up_django
from tickwheel.executor.run import Run, capture, capture_logging
from tickwheel.executor.server import Access, Server
from tickwheel.executor.worker_messages import Brief, Done, Progress, Ready
from tickwheel.model.values import clean_message
from tickwheel.wire import Order, encode


class Line:
    """The worker's end of the socket."""

    def __init__(self, brief: Brief) -> None:
        self.socket = socket.socket(fileno=brief.socket)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self.output = open(brief.output, "wb")  # noqa: SIM115  (for the life of the process)
        os.set_inheritable(brief.output, False)
        self.received = self.socket.makefile("rb")
        self._lock = threading.RLock()

    def send(self, message: Ready | Progress | Done) -> None:
        with self._lock:
            self.socket.sendall(encode(message) + b"\n")


class WorkerRunContext:
    __slots__ = ("line", "open", "run", "workflows")

    def __init__(self, line: Line, run: int, workflows: Server) -> None:
        self.workflows = workflows
        self.line = line
        self.run = run
        self.open = True

    @property
    def cancelled(self) -> bool:
        watch = select.poll()  # not `select`, which fails on the high descriptors that a busy executor hands down
        watch.register(self.line.socket, select.POLLIN)
        return self.open and bool(watch.poll(0))

    def write(self, text: str) -> None:
        if self.open:  # through the same pipe as `print`, which keeps the two in order
            self.line.output.write(text.encode(errors="replace"))
            self.line.output.flush()

    def advance(self, fraction: float) -> None:
        self.line.send(Progress(self.run, fraction))


def _leave_signals_to_the_executor() -> None:
    """A service manager may signal every process at once, and the run must still get its drain."""
    # Not SIG_IGN, which the programs that a run starts would inherit.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def _limit_memory(megabytes: int | None) -> None:
    with suppress(OSError):  # Linux only: when memory runs out, take a worker and not the executor
        Path("/proc/self/oom_score_adj").write_text("1000")
    if megabytes:
        resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20, megabytes << 20))


def _start_up(brief: Brief, line: Line) -> Executor:
    _limit_memory(brief.memory_mb)
    sys.path[:] = brief.path
    Executor.in_worker = True
    if brief.django:
        set_up_django()
    executor = load_executor(brief.target)
    # Not in the brief, since every user of the machine can read a command line.
    executor.server.use(msgspec.json.decode(line.received.readline(), type=Access))
    for handler in executor.handlers.values():
        if not handler.is_async:
            handler.prepare()
    for hook in plain(executor.startup_hooks):
        hook()
    executor.set_hooks(django=brief.django)
    return executor


def _serve(line: Line, executor: Executor) -> None:
    decode = msgspec.json.Decoder(Order).decode
    pid = os.getpid()
    line.send(Ready())
    for text in line.received:
        order = decode(text)
        if (handler := executor.handlers.get(order.handler)) is None:
            line.send(Done(Ending(False, f"the code on disk no longer has {order.handler!r}; restart the executor")))
            continue
        context = capture.everything = WorkerRunContext(line, order.run, executor.server)
        ending = handler.call(Run(order, context))
        if os.getpid() != pid:  # the handler forked, and this is the child returning from it
            os._exit(0 if ending.succeeded else 1)
        context.open, capture.everything = False, None
        line.send(Done(ending))


def main() -> None:
    _leave_signals_to_the_executor()
    brief = msgspec.json.decode(sys.argv.pop(), type=Brief)
    line = Line(brief)
    # Log handlers that the user's code sets up now keep the console, and so do not write each line to a run twice.
    streams = sys.stdout, sys.stderr
    console = [open(os.dup(fd), "w", buffering=1, errors="backslashreplace") for fd in (1, 2)]  # noqa: SIM115
    sys.stdout, sys.stderr = console
    try:
        executor = _start_up(brief, line)
    except BaseException as error:
        traceback.print_exc()
        line.send(Ready(clean_message("".join(traceback.format_exception_only(error)).strip())))
        os._exit(1)
    sys.stdout, sys.stderr = streams
    os.dup2(brief.output, 1)
    os.dup2(brief.output, 2)
    faulthandler.enable()
    capture_logging()
    with suppress(ConnectionError):
        _serve(line, executor)
    for fd, stream in enumerate(console, 1):
        os.dup2(stream.fileno(), fd)
    for hook in plain(executor.shutdown_hooks):
        try:
            hook()
        except Exception:
            logging.getLogger("tickwheel.executor").exception("a shutdown hook failed")
    telemetry.flush()
