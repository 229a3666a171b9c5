"""The results of an earlier step, as a handler reads them."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Generic, TypeVar

from tickwheel.errors import RunFailed

T = TypeVar("T")


class StepResult(Generic[T]):
    """One shard. In a fan-out, `params` is its item as JSON."""

    __slots__ = ("_value", "error", "index", "params", "succeeded")

    def __init__(
        self, index: int, succeeded: bool, value: T | None = None, error: str | None = None, params: str | None = None
    ) -> None:
        self.index = index
        self.succeeded = succeeded
        self.error = error
        self.params = params
        self._value = value

    def __repr__(self) -> str:
        return f"<StepResult {self.index}: {self.error or self._value!r}>"

    @property
    def value(self) -> T | None:
        """None if it did not succeed. Raises `RunFailed` if it returned something that could not be stored."""
        if self.succeeded and self.error is not None:
            raise RunFailed(f"shard {self.index} succeeded, but {self.error}")
        return self._value


class StepResults(Generic[T]):
    """Reads them a page at a time, with `for` or `async for`, as often as you like."""

    def __init__(
        self,
        page: Callable[[str | None], tuple[list[StepResult[Any]], str | None]],
        read: Callable[[Any], T] | None,
    ) -> None:
        self._page = page
        self._read = read

    def _typed_page(self, cursor: str | None) -> tuple[list[StepResult[T]], str | None]:
        items, following = self._page(cursor)
        for item in items if self._read else ():
            item._value = self._read(item._value)  # type: ignore[misc]
        return items, following

    def __iter__(self) -> Iterator[StepResult[T]]:
        items, cursor = self._typed_page(None)
        yield from items
        while cursor is not None:
            items, cursor = self._typed_page(cursor)
            yield from items

    async def __aiter__(self) -> AsyncIterator[StepResult[T]]:
        import asyncio

        cursor = None
        while True:
            items, cursor = await asyncio.to_thread(self._typed_page, cursor)
            for item in items:
                yield item
            if cursor is None:
                return
