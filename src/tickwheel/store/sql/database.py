"""Connections and transactions. Every transaction has a deadline, and every failure becomes one of our errors."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Literal, TypeVar

from sqlalchemy import CursorResult, Executable, Select, Table, event, make_url
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from tickwheel.errors import Invalid, Unavailable
from tickwheel.store.sql.dialects import DIALECTS, Columns, Dialect, Overwrite, Rows

T = TypeVar("T")

# The pool prints a traceback for each broken connection that it throws away; the transaction's own error says it all.
logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
logging.getLogger("asyncmy").setLevel(logging.ERROR)  # it passes on the server's remarks about our DDL


class Deadlock(Unavailable):
    """The database rolled the transaction back, and it may be tried again as it was."""


class Rejected(Unavailable):
    """The database will not take some row, and rolled the transaction back."""


def chunks(items: Iterable[T], size: int = 2000) -> Iterator[list[T]]:
    """Lists short enough for an IN clause."""
    values = list(items)
    return (values[start : start + size] for start in range(0, len(values), size))


class Tx:
    """An open transaction. The verbs in this package's other modules take one."""

    def __init__(self, conn: AsyncConnection, dialect: Dialect) -> None:
        self.conn = conn
        self.dialect = dialect

    async def execute(self, statement: Executable) -> CursorResult[*tuple[Any, ...]]:
        return await self.conn.execute(statement)

    async def all(self, query: Executable) -> Sequence[Any]:
        return (await self.conn.execute(query)).all()

    async def first(self, query: Executable) -> Any:
        return (await self.conn.execute(query)).first()

    async def scalar(self, query: Executable) -> Any:
        return await self.conn.scalar(query)

    async def many(self, query: Select[*tuple[Any, ...]]) -> Rows:
        return await self.dialect.many(self.conn, query)

    async def now(self) -> int:
        return int((await self.conn.exec_driver_sql(f"SELECT {self.dialect.now_ms}")).scalar_one())

    async def insert(self, table: Table, names: Columns, rows: Rows, *, overwrite: Overwrite = False) -> None:
        await self._batch(table, names, rows, overwrite)

    async def update(self, table: Table, names: Columns, rows: Rows) -> None:
        """Set the other columns in the rows whose first column matches."""
        await self._batch(table, names, rows, "update")

    async def _batch(self, table: Table, names: Columns, rows: Rows, how: Overwrite | Literal["update"]) -> None:
        if rows:
            statement, parts = self.dialect.batch(table, names, rows, how)
            for parameters in parts:
                await self.dialect.run(self.conn, statement, parameters)

    @asynccontextmanager
    async def savepoint(self) -> AsyncIterator[None]:
        """Raises `Rejected` for a bad row, and the transaction goes on without what was done inside."""
        try:
            async with self.conn.begin_nested():
                yield
        except DBAPIError as error:
            if _is_rejection(error):
                raise Rejected(str(error.orig)) from error
            raise


class Database:
    def __init__(self, url: str) -> None:
        try:
            self.url = make_url(re.sub("@(?=[^/?]*@)", "%40", url.strip()))  # all but the last are the password's
            self.dialect = DIALECTS[self.url.get_backend_name()]
        except (ArgumentError, KeyError, ValueError):
            raise Invalid(
                "the database URL is not one of sqlite:///FILE, postgresql://USER:PASSWORD@HOST/NAME"
                " and mysql://USER:PASSWORD@HOST/NAME"
            ) from None
        if not self.dialect.embedded and "@" in f"{self.url.database}{''.join(self.url.query)}":
            raise Invalid("the database URL has an @ after its host; write one that is in the password as %40")
        if not self.url.database or self.url.database == ":memory:":
            raise Invalid(f"the database URL {self} must end in the name of a database or file")
        self.owner = ""
        """The node that these transactions belong to."""
        try:
            # The heartbeat and the engine have connections of their own, so that no crowd of requests can starve them.
            # SQLite has one writer, and queueing for its one connection is fairer than its own busy-waiting.
            self._reads = self.dialect.engine(self.url, 4 if self.dialect.embedded else 8)
            self._writes = self.dialect.engine(self.url, 1) if self.dialect.embedded else self._reads
            self._engine = self.dialect.engine(self.url, 2)
            self._heartbeat = self._writes if self.dialect.embedded else self.dialect.engine(self.url, 1)
        except ImportError:
            raise Invalid(
                f"the {self.dialect.title} driver is not installed; install Tickwheel with its"
                f" '{self.dialect.extra}' extra, such as: pip install '.[{self.dialect.extra}]'"
            ) from None
        self._drivers: set[Any] = set()
        for engine in {self._reads, self._writes, self._engine, self._heartbeat}:
            event.listen(engine.sync_engine, "connect", lambda c, _: self._drivers.add(c.driver_connection))
            event.listen(engine.sync_engine, "close", lambda c, _: self._drivers.discard(c.driver_connection))

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    def create_file(self) -> None:
        """The file holds tokens, so it is made for its owner alone. SQLite gives its side files the same mode."""
        if self.dialect.embedded and not os.path.exists(path := str(self.url.database)):
            try:
                os.close(os.open(path, os.O_CREAT, 0o600))
            except OSError as error:
                raise Invalid(f"cannot create the database file {path}: {error.strerror}") from None

    def read(self, seconds: int = 15) -> AbstractAsyncContextManager[Tx]:
        return self._transaction(self._reads, write=False, seconds=seconds, idle_seconds=seconds)

    def write(self, seconds: int = 15) -> AbstractAsyncContextManager[Tx]:
        return self._transaction(self._writes, write=True, seconds=seconds, idle_seconds=5)

    def engine_read(self, seconds: int = 5) -> AbstractAsyncContextManager[Tx]:
        return self._transaction(self._engine, write=False, seconds=seconds, idle_seconds=seconds)

    def engine_write(self) -> AbstractAsyncContextManager[Tx]:
        pool = self._writes if self.dialect.embedded else self._engine
        return self._transaction(pool, write=True, seconds=8, idle_seconds=2)

    def heartbeat(self) -> AbstractAsyncContextManager[Tx]:
        return self._transaction(self._heartbeat, write=True, seconds=2, idle_seconds=2)

    def migration(self) -> AbstractAsyncContextManager[Tx]:
        return self._transaction(self._writes, write=True, seconds=86_400, idle_seconds=60)

    def abandon_connections(self) -> None:
        """Drop every connection without a goodbye. Transactions on them fail at once, and later ones get new ones."""
        while self._drivers:
            self.dialect.abort(self._drivers.pop())

    async def close(self) -> None:
        """Close the idle connections. The database can still be used afterwards."""
        for engine in {self._reads, self._writes, self._engine, self._heartbeat}:
            with suppress(TimeoutError):
                await asyncio.wait_for(engine.dispose(), 2)

    @asynccontextmanager
    async def _transaction(
        self, pool: AsyncEngine, *, write: bool, seconds: int, idle_seconds: int
    ) -> AsyncIterator[Tx]:
        conn: AsyncConnection | None = None
        driver: Any = None

        def abort() -> None:
            if driver is not None:
                self.dialect.abort(driver)

        # SQLite is never silent: its own limit bounds a wait for the lock, and a long statement cannot be cancelled.
        limit = None if self.dialect.embedded else seconds
        watchdog = asyncio.get_running_loop().call_later(seconds - 0.01, abort)
        try:
            async with asyncio.timeout(limit):
                try:
                    for last_try in (False, True):
                        conn = await self._connect(pool)
                        driver = (await conn.get_raw_connection()).driver_connection
                        try:
                            await self.dialect.begin(conn, write=write, idle_seconds=idle_seconds, owner=self.owner)
                            break
                        except DBAPIError as error:
                            # The server closed it while it lay in the pool. Nothing was done, so take a new one.
                            if last_try or not error.connection_invalidated:
                                raise
                            await conn.close()
                    assert conn is not None
                    yield Tx(conn, self.dialect)
                    await self.dialect.commit(conn)
                    await self.dialect.after_transaction(conn)
                finally:
                    if conn is not None:
                        await conn.close()
        except TimeoutError as error:
            await pool.dispose(close=False)  # its other connections are likely as dead, and would each cost a deadline
            raise Unavailable(f"the database {self} did not answer in time") from error
        except (SQLAlchemyError, OSError) as error:
            raise self._translate(error) from error
        except Exception as error:
            if type(error).__module__.startswith(("asyncpg", "asyncmy")):  # such as a refused login: not wrapped
                raise self._translate(error) from error
            raise
        finally:
            watchdog.cancel()

    async def _connect(self, pool: AsyncEngine) -> AsyncConnection:
        try:
            return await pool.connect()
        except (RuntimeError, TypeError, ValueError, EOFError) as error:
            # What drivers raise for a connection that is reset as it opens, or for an option that they do not know.
            raise self._translate(error) from error

    def _translate(self, error: Exception) -> Unavailable:
        cause = getattr(error, "orig", None) or error
        text = f"the database {self} failed: {' '.join(str(cause).split()) or type(cause).__name__}"
        if self.dialect.is_deadlock(cause):
            return Deadlock(text)
        return Rejected(text) if _is_rejection(error) else Unavailable(text)


def _is_rejection(error: Exception) -> bool:
    sqlstate = getattr(getattr(error, "orig", None), "sqlstate", None) or ""
    return isinstance(error, IntegrityError | DataError) or sqlstate.startswith("22")
