"""A program with an executor inside it, and no worker processes."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from pathlib import Path

from tickwheel import Executor

executor = Executor(os.environ["APP"], drain_timeout=0, stop_grace=0)
SCRATCH = Path(os.environ["SCRATCH"])


def wait_for_file(name):
    while not (SCRATCH / name).exists():
        time.sleep(0.01)


@executor.handler
async def sleeps(run):
    run.log.info("pids: %d", os.getpid())
    await asyncio.sleep(600)


@executor.handler
def blocks(run):
    run.log.info("pids: %d", os.getpid())
    wait_for_file("crash")
    ctypes.string_at(0)


@executor.handler
def forks(run):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
    child.start()
    run.log.info("pids: %d", child.pid)
    child.join()


@executor.handler
def spawns(run):
    child = subprocess.Popen(["sleep", "60"])
    run.log.info("pids: %d", child.pid)
    child.wait()


signal.signal(signal.SIGUSR1, lambda *_: (executor.stop(), print("stopped", flush=True)))
executor.start()
time.sleep(600)
