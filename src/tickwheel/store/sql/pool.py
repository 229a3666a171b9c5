"""A fixed number of connections, counted as the database server counts them.

A server goes on with a statement after its client has hung up. So a request that is cancelled or out of time does not
hang up: its statement runs to its end, or to the server's limit, and only then is its connection free for another.
SQLAlchemy's pools close such a connection and open a new one at once, which is why they are not used.
"""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from sqlalchemy import URL, event
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from tickwheel.store.sql.dialects.base import CONNECT_SECONDS, Dialect

T = TypeVar("T")

GOODBYE_SECONDS = 2

_opening: ContextVar["Slot"] = ContextVar("opening")


class Slot:
    """The place of one connection. It is opened when it is needed, and again after it was dropped."""

    def __init__(self, engine: AsyncEngine, dialect: Dialect, *, finishes_statements: bool) -> None:
        self.dialect = dialect
        self.finishes_statements = finishes_statements
        self.driver: Any = None
        """The driver's own connection, until it is dropped."""
        self.wrote_on: Any = None
        """The latest such connection that has committed a write, and so leads to the primary."""
        self._engine = engine
        self._conn: AsyncConnection | None = None
        self._step: asyncio.Task[Any] | None = None
        self._step_began = 0.0

    @property
    def is_open(self) -> bool:
        return self._conn is not None and self.driver is not None and not self._conn.invalidated

    async def connection(self) -> AsyncConnection:
        if self._conn is not None and self.is_open:
            return self._conn
        return await self._run_as_task(self._open())

    async def _open(self) -> AsyncConnection:
        await self._discard()
        _opening.set(self)
        conn = AsyncConnection(self._engine) if self.dialect.embedded else _ServerConnection(self._engine, self)
        try:
            self._conn = await conn.start()
        except (RuntimeError, TypeError, ValueError, EOFError) as error:
            # What drivers raise for a connection that is reset as it opens, or for an option that they do not know.
            raise CannotConnect(error) from error
        return conn

    async def run(self, step: Coroutine[Any, Any, T]) -> T:
        """One exchange with the database."""
        return await (self._run_as_task(step) if self.finishes_statements else step)

    async def _run_as_task(self, step: Coroutine[Any, Any, T]) -> T:
        """Cancelling the caller leaves the task running, and `drop` ends it."""
        if self._step is not None:  # its caller stopped waiting, and went on with the transaction
            await asyncio.wait([self._step])
        task: asyncio.Task[T] = asyncio.create_task(step)
        self._step = task
        self._step_began = task.get_loop().time()
        await asyncio.wait([task])
        self._step = None
        if task.cancelled():
            raise ConnectionAbortedError("this node dropped the connection")
        return task.result()

    def drop(self) -> None:
        """Hang up at once, which fails whatever waits for an answer. SQLite cannot be hung up on."""
        if self.dialect.embedded:
            return
        if self.driver is not None:
            self.dialect.abort(self.driver)
            self.driver = None
        if self._step is not None:
            self._step.cancel()

    async def falls_silent(self, statement_seconds: float) -> bool:
        """Wait for an exchange that its caller has left. The server ends a statement by itself in that time."""
        if (step := self._step) is None:
            return False
        await asyncio.wait([step], timeout=self._step_began + statement_seconds + 1 - step.get_loop().time())
        return not step.done()

    async def roll_back(self) -> None:
        """Make it fit for the next transaction, whatever the last one left behind."""
        if self._step is not None:
            await asyncio.gather(self._step, return_exceptions=True)
            self._step = None
        if self._conn is not None and self.is_open:
            with suppress(Exception):
                async with asyncio.timeout(None if self.dialect.embedded else CONNECT_SECONDS):
                    await self.dialect.rollback(self._conn)
                return
        await self._discard()

    async def close(self) -> None:
        if self._conn is not None and self.is_open:
            hang_up = asyncio.get_running_loop().call_later(GOODBYE_SECONDS, self.drop)
            with suppress(Exception):
                await self._conn.close()
                self._conn = None
            hang_up.cancel()
        await self._discard()

    async def _discard(self) -> None:
        if self.driver is not None:
            self.dialect.abort(self.driver)
        conn, self._conn, self.driver = self._conn, None, None
        if conn is not None and not conn.closed:
            await conn.invalidate()


class CannotConnect(OSError):
    def __init__(self, orig: Exception) -> None:
        self.orig = orig


class _ServerConnection(AsyncConnection):
    """Sends its statements through its slot, and leaves the transaction to the dialect."""

    def __init__(self, engine: AsyncEngine, slot: Slot) -> None:
        super().__init__(engine)
        self._slot = slot

    async def execute(self, *arguments: Any, **options: Any) -> Any:
        return await self._slot.run(super().execute(*arguments, **options))

    async def exec_driver_sql(self, *arguments: Any, **options: Any) -> Any:
        return await self._slot.run(super().exec_driver_sql(*arguments, **options))

    async def commit(self) -> None:
        await self._slot.run(self._slot.dialect.commit(self))


class Pool:
    def __init__(self, url: URL, dialect: Dialect, size: int, *, finishes_statements: bool = False) -> None:
        """Without `finishes_statements` a cancelled caller hangs up, so that the next one need not wait."""
        engine = dialect.engine(url, size)
        # Before SQLAlchemy's first statements on it, so that a connection which fails in those is dropped too.
        event.listen(engine.sync_engine, "connect", _note_driver, insert=True)
        self._slots = [Slot(engine, dialect, finishes_statements=finishes_statements) for _ in range(size)]
        # The last one used is the next. Each of SQLite's has a thread, which keeps the most memory that it ever needed.
        self._idle = list(self._slots)
        self._room = asyncio.Semaphore(size)
        self._rolling_back: dict[Slot, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def slot(self, statement_seconds: float) -> AsyncIterator[Slot]:
        """Callers are served in order. What one leaves by an exception is rolled back."""
        await self._room.acquire()
        slot = self._idle.pop()
        try:
            yield slot
        except BaseException as error:
            interrupted = not isinstance(error, Exception)
            if interrupted and not slot.finishes_statements:
                slot.drop()
            # In a task, because a cancelled request is cancelled again at each `await`.
            task = self._rolling_back[slot] = asyncio.create_task(self._roll_back(slot, statement_seconds))
            task.add_done_callback(lambda _: self._give_back(slot))
            if not interrupted:
                await asyncio.wait([task])
            raise
        self._give_back(slot)

    async def _roll_back(self, slot: Slot, statement_seconds: float) -> None:
        if await slot.falls_silent(statement_seconds):
            self.drop_silent(slot)
        await slot.roll_back()

    def _give_back(self, slot: Slot) -> None:
        task = self._rolling_back.pop(slot, None)
        if task is not None and (task.cancelled() or task.exception()):
            slot.drop()  # its transaction may still be open
        self._idle.append(slot)
        self._room.release()

    def drop_all(self) -> None:
        for slot in self._slots:
            slot.drop()

    def drop_silent(self, silent: Slot) -> None:
        """The idle ones go with it. They are likely as dead, and would each cost a deadline."""
        for slot in (silent, *self._idle):
            slot.drop()

    async def close(self) -> None:
        """Close the connections that no transaction has."""
        for slot in self._rolling_back:
            slot.drop()
        if self._rolling_back:
            await asyncio.wait(self._rolling_back.values(), timeout=GOODBYE_SECONDS)
        idle = []
        while not self._room.locked():
            await self._room.acquire()
            idle.append(self._idle.pop())
        try:
            await asyncio.gather(*(slot.close() for slot in idle))
        finally:
            for slot in idle:
                self._give_back(slot)


def _note_driver(connection: Any, _: object) -> None:
    _opening.get().driver = connection.driver_connection
