"""Keeping long work out of the way of runs, with which it shares the event loop and SQLite's one writer."""

import asyncio
import gc
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

TURN_SECONDS = 0.001
"""A commit takes some twenty turns of the event loop, and each waits this long for the work."""


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with turns for the event loop in between."""
    turn_ends = perf_counter() + TURN_SECONDS
    for item in items:
        yield item
        if perf_counter() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = perf_counter() + TURN_SECONDS


@contextmanager
def uncollected() -> Iterator[None]:
    """For work that makes a million objects and no cycles. Collecting among them would stop the event loop."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


async def rest_since(began: float) -> None:
    """After a step of work that can wait, so that it takes a fifth of the time at most."""
    await asyncio.sleep((perf_counter() - began) * 4)


async def until_within(window_ms: range, now: int) -> None:
    """Wait for this part of a second. Most due times are whole seconds."""
    if (into := now % 1000) not in window_ms:
        await asyncio.sleep((window_ms.start - into) % 1000 / 1000)
