"""Handlers that behave in every way, good and bad."""

import asyncio
import ctypes
import logging
import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tickwheel import Executor

executor = Executor(os.environ.get("APP", "sample"))
SCRATCH = Path(os.environ["SCRATCH"])
if os.environ.get("CONSOLE_LOG"):
    logging.basicConfig(level=logging.INFO)


def record(name, text=""):
    with (SCRATCH / name).open("a") as file:
        file.write(f"{text}\n")


def announce(run, *others):
    record("begun", run.id)
    run.log.info("pids: %s", " ".join(map(str, (os.getpid(), *others))))


@executor.on_startup
def start_up():
    if (SCRATCH / "broken").exists():
        raise RuntimeError("the hook is broken")
    record("up", os.getpid())


@executor.on_shutdown
def shut_down():
    record("down", os.getpid())


@executor.handler
def pid(run):
    record("begun", run.id)
    return os.getpid()


@executor.handler
def gated(run):
    """Goes on until the file that params names exists."""
    announce(run)
    while not (SCRATCH / run.params).exists():
        if run.cancelled:
            return "saw cancelled"
        time.sleep(0.01)
    return "passed"


executor.handler("gated_thread", isolation="thread")(gated)
executor.handler("gated_alone", concurrency=1)(gated)


@executor.handler
async def gated_async(run):
    announce(run)
    while not (SCRATCH / run.params).exists():
        await asyncio.sleep(0.05)
    return "passed"


@executor.handler
def stubborn(run):
    deaf = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"
    children = [subprocess.Popen([sys.executable, "-c", deaf], start_new_session=own).pid for own in (False, True)]
    orphan = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True, text=True).strip()
    announce(run, *children, orphan)
    if run.params == "return":
        while not run.cancelled:
            time.sleep(0.01)
        return
    while True:
        if run.params == "c":
            ctypes.PyDLL(None).sleep(600)  # keeps the interpreter's lock


@executor.handler(isolation="thread")
def deaf_thread(run):
    announce(run)
    while not (SCRATCH / run.params).exists():
        if run.cancelled:
            record("told")
        time.sleep(0.01)


@executor.handler
async def block_loop(run):
    announce(run)
    while not (SCRATCH / run.params).exists():
        time.sleep(0.05)


@executor.handler
def crash(run):
    print("last words")
    if run.params == "segv":
        ctypes.string_at(0)
    elif run.params == "killed":
        os.kill(os.getpid(), 9)
    elif run.params == "memory":
        bytearray(1 << 30)
    os._exit(7)


@executor.handler
def talk(run):
    print("by print 中文")
    run.log.debug("by run.log")
    logging.getLogger("some.library").info("by logging")
    print("by stderr", file=sys.stderr)
    subprocess.run(["echo", "by a child"], check=True)
    thread = threading.Thread(target=logging.warning, args=("by a thread",))
    thread.start()
    thread.join()
    os.write(1, b"odd \x00\xff bytes\n")
    run.progress(1, 4)
    return gated(run)


@executor.handler
async def talk_async(run):
    for _ in range(3):
        logging.getLogger("some.library").info("said by %s", run.params)
        await asyncio.sleep(0.02)


@executor.handler(isolation="thread")
def talk_thread(run):
    for _ in range(3):
        logging.getLogger("some.library").info("said by %s", run.params)
        time.sleep(0.02)


@executor.handler
def flood(run):
    print("first line")
    for _ in range(int(run.params)):
        print("x" * 9999)
    print("last line")
    record("flooded")


def chatter(run):
    """Logs so many numbered lines of 10,000 characters."""
    for number in range(int(run.params)):
        run.log.info("%s", f"<{number}>".ljust(10_000, "é"))
    record("chattered")


executor.handler(chatter)
executor.handler("chatter_thread", isolation="thread")(chatter)


@executor.handler
async def chatter_async(run):
    chatter(run)


@executor.handler
def fail(run):
    raise ValueError("no such customer")


@executor.handler
def odd(run):
    return "a\x00b\ud800" + "x" * 10_000_000 + "end"


@dataclass
class Batch:
    region: str
    size: int = 1


if os.environ.get("TYPED"):

    @executor.handler
    def typed(run, batch: Batch):
        return repr(batch)
