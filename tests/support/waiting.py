"""Waiting for something to become true, with a deadline that is generous because only a failing test meets it."""

import asyncio
import inspect
import socket
import time

PATIENCE_SECONDS = 40


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(check, what="", seconds=PATIENCE_SECONDS):
    """Returns the first true value that `check` gives."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or inspect.getsource(check).strip()}"
        time.sleep(0.03)
    return value


async def until(check, what="", seconds=PATIENCE_SECONDS):
    """The same inside an event loop; `check` may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = check()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what or inspect.getsource(check).strip()}"
        await asyncio.sleep(0.01)
