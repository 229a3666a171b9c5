"""One read for many callers who want the same at once."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedReads(Generic[T]):
    """Each caller gets the answer of a read that began after it asked, so none is staler than a read of its own."""

    def __init__(self) -> None:
        self._not_begun: dict[Hashable, asyncio.Task[T]] = {}
        self._latest: dict[Hashable, asyncio.Task[T]] = {}

    async def read(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        task = self._not_begun.get(key)
        if task is None:
            task = asyncio.create_task(self._read_after(self._latest.get(key), key, read))
            self._not_begun[key] = self._latest[key] = task
            task.add_done_callback(lambda done: self._forget(key, done))
        return await asyncio.shield(task)

    async def _read_after(self, earlier: asyncio.Task[T] | None, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        if earlier is not None:
            await asyncio.wait([earlier], timeout=1)  # not for ever: its connection may hang
        del self._not_begun[key]
        return await read()

    def _forget(self, key: Hashable, task: asyncio.Task[T]) -> None:
        for tasks in (self._not_begun, self._latest):
            if tasks.get(key) is task:
                del tasks[key]
        if not task.cancelled():
            task.exception()  # all its callers may have gone
