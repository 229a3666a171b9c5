"""Waiting for a time or for a wake-up."""

import asyncio
import time
from contextlib import suppress


def monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class Alarm:
    """What a loop sleeps on between passes. A ring while nobody sleeps is kept for the next sleep."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, ms: float) -> None:
        if not self._rung.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(max(ms, 0) / 1000):
                    await self._rung.wait()
        self._rung.clear()


class Signal:
    """Wakes all who are waiting at that moment."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def ring(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._next.wait()
