"""Calls a handler in a test, with no server."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

from tickwheel.executor.handlers import Handler, params_text
from tickwheel.executor.run import Run, capture_logging
from tickwheel.model.values import to_ms
from tickwheel.wire import Order


class RunFields(TypedDict, total=False):
    id: int
    job: str
    due_at: datetime
    attempt: int
    shard_index: int
    shard_total: int
    parents: dict[str, str]
    cancelled: bool


@dataclass
class Result:
    """What the server would have on record."""

    succeeded: bool = False
    message: str | None = None
    log: str = ""
    progress: list[float] = field(default_factory=list)
    cancelled: bool = False

    def write(self, text: str) -> None:
        self.log += text

    def advance(self, fraction: float) -> None:
        self.progress.append(fraction)


def call(function: Callable[..., Any], params: object = "", **fields: Unpack[RunFields]) -> Result:
    """Run a plain or `async` handler in this thread. `params` is text, or anything that can be written as JSON."""
    if inspect.iscoroutinefunction(function):
        return asyncio.run(call_async(function, params, **fields))
    handler, run, result = _prepare(function, params, **fields)
    result.succeeded, result.message = handler.call(run)
    return result


async def call_async(function: Callable[..., Any], params: object = "", **fields: Unpack[RunFields]) -> Result:
    """Run an `async` handler on the test's own event loop."""
    handler, run, result = _prepare(function, params, **fields)
    result.succeeded, result.message = await handler.call_async(run)
    return result


def _prepare(
    function: Callable[..., Any],
    params: object,
    *,
    id: int = 1,
    job: str = "test",
    due_at: datetime | None = None,
    attempt: int = 1,
    shard_index: int = 0,
    shard_total: int = 1,
    parents: dict[str, str] | None = None,
    cancelled: bool = False,
) -> tuple[Handler, Run, Result]:
    capture_logging()
    handler = Handler(job, function)
    handler.prepare()
    due_ms = to_ms(due_at or datetime.now(UTC))
    order = Order(id, job, job, params_text(params), due_ms, attempt, shard_index, shard_total, 0, parents=parents)
    result = Result(cancelled=cancelled)
    return handler, Run(order, result), result
