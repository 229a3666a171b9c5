"""Everything in which SQLite, PostgreSQL and MySQL differ, each with its reason."""

import math
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import urlencode

import msgspec
from sqlalchemy import (
    ARRAY,
    JSON,
    URL,
    BigInteger,
    Column,
    ColumnElement,
    Double,
    NullPool,
    Select,
    String,
    Table,
    TextClause,
    case,
    cast,
    event,
    false,
    func,
    literal,
    or_,
    select,
    sql,
    text,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

Rows = Sequence[Sequence[Any]]
Columns = tuple[str, ...]
Overwrite = bool | Literal["add"]
"""What an insert does to a row that is there already: fail, replace its other columns, or add to them."""

CONNECT_SECONDS = 5
FEW_ROWS = 20
MAX_STATEMENT_BYTES = 4_000_000  # escaping can double it, and MariaDB takes 16 MB by default


class Limits(NamedTuple):
    """What the server enforces by itself, also after we have hung up or frozen."""

    statement_seconds: float
    idle_seconds: int


class Dialect(ABC):
    title: ClassVar[str]
    driver: ClassVar[str]
    extra: ClassVar[str]
    embedded: ClassVar[bool] = False
    skips_groups: ClassVar[bool] = False
    """Whether GROUP BY with MAX jumps through an index from group to group, instead of reading it all."""
    now_ms: ClassVar[str]
    """The database's clock at this moment, not at the transaction's start."""

    def engine(self, url: URL, pool_size: int) -> AsyncEngine:
        return create_async_engine(
            url.set(drivername=self.driver),
            poolclass=NullPool,  # see pool.py
            pool_reset_on_return=None,
            hide_parameters=True,
            **self._engine_options(url),
        )

    @abstractmethod
    def _engine_options(self, url: URL) -> dict[str, Any]: ...

    @abstractmethod
    async def begin(self, conn: AsyncConnection, *, write: bool, limits: Limits, owner: str) -> bool:
        """Start a transaction that the database ends if we fall silent, so that a frozen node holds no lock.

        It takes one round trip, and returns whether the server accepts writes.
        """

    @abstractmethod
    async def commit(self, conn: AsyncConnection) -> None: ...

    @abstractmethod
    async def rollback(self, conn: AsyncConnection) -> None: ...

    def abort(self, driver_connection: Any) -> None:  # noqa: B027
        """Drop a connection at once, without the goodbye that a silent server would never answer."""

    async def evict(self, conn: AsyncConnection, owner: str) -> None:  # noqa: B027
        """End a dead node's transactions."""

    async def lock_schema(self, conn: AsyncConnection) -> None:  # noqa: B027
        """Keep other nodes from migrating until this connection closes."""

    async def continue_ids(self, conn: AsyncConnection, table: Table) -> None:  # noqa: B027
        """After rows came in with their own ids, make the table's next id follow them."""

    @abstractmethod
    async def flaw(self, conn: AsyncConnection) -> str | None:
        """Why this database would sooner or later refuse what we have to store, and what to do about it."""

    async def unsafe_settings(self, conn: AsyncConnection) -> list[str]:
        """Settings of the server under which a commit may not last."""
        return []

    def is_deadlock(self, error: BaseException) -> bool:
        return False

    def is_read_only(self, error: BaseException) -> bool:
        return False

    def is_timeout(self, error: BaseException) -> bool:
        return False

    async def many(self, conn: AsyncConnection, query: Select[*tuple[Any, ...]]) -> Rows:
        """Fetch thousands of rows of numbers and text, in no particular order."""
        return (await conn.execute(query)).all()

    async def run(self, conn: AsyncConnection, statement: TextClause, parameters: dict[str, Any]) -> None:
        """Execute a statement that has no result."""
        await conn.execute(statement, parameters)

    def among(self, column: Column[int], ids: list[int]) -> ColumnElement[bool]:
        """IN for thousands of numbers, where a parameter for each would cost more than the query's work."""
        return column.in_(ids)

    def has_key(self, column: ColumnElement[str], name: str) -> ColumnElement[bool]:
        """Whether the JSON object in a text column has this key at its top level. The name is a plain ASCII word."""
        # Only a text that has the name somewhere is parsed. Most have not, and looking costs far less than parsing.
        return case((column.contains(f'"{name}"', autoescape=True), self._has_key(column, name)), else_=false())

    @abstractmethod
    def _has_key(self, column: ColumnElement[str], name: str) -> ColumnElement[bool]: ...

    @abstractmethod
    def _source(self, columns: list[Column[Any]]) -> tuple[str, list[str]]:
        """A FROM item that unpacks a batch passed as parameters, and an expression for each column."""

    def _parameters(self, columns: Rows) -> list[dict[str, Any]]:
        """A batch, given column by column, as the parameters of as few statements as will hold it."""
        payload, half = msgspec.json.encode(list(zip(*columns, strict=True))), len(columns[0]) // 2
        if len(payload) > MAX_STATEMENT_BYTES and half:
            first, second = [column[:half] for column in columns], [column[half:] for column in columns]
            return self._parameters(first) + self._parameters(second)
        return [{"rows": payload.decode()}]

    def _constant(self, column: Column[Any]) -> str:
        return f":{column.name}"

    def batch(
        self, table: Table, names: Columns, rows: Rows, how: Overwrite | Literal["update"]
    ) -> tuple[TextClause, list[dict[str, Any]]]:
        """One statement that inserts the rows or updates them by their first column, and its parameters.

        Unpacking costs the database more than storing does, and in a burst most columns have one value throughout.
        Those are passed once.
        """
        first, *others = zip(*rows, strict=True)
        constants, varying = {}, [first]
        for name, values in zip(names[1:], others, strict=True):
            if len(rows) >= FEW_ROWS and values[0] == values[-1] and values.count(values[0]) == len(rows):
                constants[name] = values[0]
            else:
                varying.append(values)
        statement = self._statement(table, names, frozenset(constants), how)
        return statement, [constants | parameters for parameters in self._parameters(varying)]

    @lru_cache(maxsize=512)  # noqa: B019  (there are three dialects, and they live as long as the process)
    def _statement(
        self, table: Table, names: Columns, constant: frozenset[str], how: Overwrite | Literal["update"]
    ) -> TextClause:
        source, unpacked = self._source([table.c[name] for name in names if name not in constant])
        rest = iter(unpacked)
        values = {name: self._constant(table.c[name]) if name in constant else next(rest) for name in names}
        if how == "update":
            changes = ", ".join(f"{name} = {values[name]}" for name in names[1:])
            return text(self._update(table.name, changes, source, f"{table.name}.{names[0]} = {values[names[0]]}"))
        insert = f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {', '.join(values.values())} FROM {source}"
        return text(insert + (self._overwrite(table, values, how == "add") if how else ""))

    def lookup(
        self, table: Table, index: str, match: str, keys: Sequence[Sequence[int]]
    ) -> tuple[Select[*tuple[Any, ...]], list[dict[str, Any]]]:
        """One query for the rows that match any of many keys of several numbers each, and its parameters."""
        return self._lookup_query(table, index, match, len(keys[0])), self._parameters(list(zip(*keys, strict=True)))

    @lru_cache(maxsize=32)  # noqa: B019
    def _lookup_query(self, table: Table, index: str, match: str, width: int) -> Select[*tuple[Any, ...]]:
        source, parts = self._source([Column("part", BigInteger) for _ in range(width)])
        joined = self._each_through_index(source, table.name, index, match.format(*parts))
        names = table.c.keys()
        found = text(f"SELECT {', '.join(f'{table.name}.{name}' for name in names)} FROM {joined}")
        return select(found.columns(*map(sql.column, names)).subquery())

    def _each_through_index(self, source: str, table: str, index: str, match: str) -> str:
        """A join that searches the index once for each row of the source, whatever the statistics say."""
        return f"{source} CROSS JOIN {table} INDEXED BY {index} ON {match}"

    def _overwrite(self, table: Table, values: dict[str, str], add: bool) -> str:
        keys = [column.name for column in table.primary_key]
        changes = ", ".join(
            f"{name} = {f'{table.name}.{name} + ' * add}excluded.{name}" for name in values if name not in keys
        )
        # Without a WHERE, SQLite would read ON as part of a join.
        return f" WHERE true ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"

    def _update(self, table: str, changes: str, source: str, match: str) -> str:
        return f"UPDATE {table} SET {changes} FROM {source} WHERE {match}"


class Sqlite(Dialect):
    title = "SQLite"
    driver = "sqlite+aiosqlite"
    extra = ""
    embedded = True
    now_ms = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"

    def engine(self, url: URL, pool_size: int) -> AsyncEngine:
        engine = super().engine(url, pool_size)

        @event.listens_for(engine.sync_engine, "connect")
        def configure(connection: Any, _: object) -> None:
            cursor = connection.cursor()
            # FULL syncs each commit to disk, which on macOS takes fullfsync too.
            # Rare checkpoints copy a page that changes often only once.
            # The one writer has the larger cache; a reader's is thrown away whenever the writer commits.
            durable = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "wal_autocheckpoint=16000")
            for pragma in (*durable, "temp_store=MEMORY", f"cache_size=-{4000 if pool_size == 1 else 1000}"):
                cursor.execute(f"PRAGMA {pragma}")
            cursor.close()

        return engine

    def _engine_options(self, url: URL) -> dict[str, Any]:
        return {"connect_args": {"isolation_level": None, "timeout": CONNECT_SECONDS}}  # we say BEGIN ourselves

    async def begin(self, conn: AsyncConnection, *, write: bool, limits: Limits, owner: str) -> bool:
        if write:
            await conn.begin()
            await self.run(conn, text("BEGIN IMMEDIATE"), {})
        return True

    async def commit(self, conn: AsyncConnection) -> None:
        try:
            await conn.commit()
        except DBAPIError:
            await conn.invalidate()  # the transaction may still be open, and closing would not roll it back
            raise

    async def rollback(self, conn: AsyncConnection) -> None:
        await conn.rollback()

    async def run(self, conn: AsyncConnection, statement: TextClause, parameters: dict[str, Any]) -> None:
        # A cursor takes three trips to the driver's thread, and each waits for a turn of the event loop.
        try:
            await _driver(conn).execute_fetchall(statement.text, parameters)
        except sqlite3.Error as error:
            raise DBAPIError.instance(statement.text, None, error, sqlite3.Error) from error

    async def flaw(self, conn: AsyncConnection) -> str | None:
        is_old = (conn.dialect.server_version_info or ()) < (3, 33)  # UPDATE FROM, and 32,766 parameters
        return "this Python's SQLite is older than 3.33; use a newer Python or another database" if is_old else None

    async def many(self, conn: AsyncConnection, query: Select[*tuple[Any, ...]]) -> Rows:
        # The driver's thread gives up the GIL for each row, and a busy event loop is slow to give it back.
        packed = await conn.scalar(select(func.json_group_array(func.json_array(*query.subquery().c))))
        rows: Rows = msgspec.json.decode(packed or "[]")
        return rows

    def among(self, column: Column[int], ids: list[int]) -> ColumnElement[bool]:
        return column.in_(select(func.json_each(msgspec.json.encode(ids).decode()).table_valued("value")))

    def _has_key(self, column: ColumnElement[str], name: str) -> ColumnElement[bool]:
        return func.json_type(column, f"$.{name}").is_not(None)

    def _source(self, columns: list[Column[Any]]) -> tuple[str, list[str]]:
        return "json_each(:rows) AS batch", [f"json_extract(batch.value, '$[{i}]')" for i in range(len(columns))]


class Postgres(Dialect):
    title = "PostgreSQL"
    driver = "postgresql+asyncpg"
    extra = "postgres"
    now_ms = "CAST(floor(extract(epoch FROM clock_timestamp()) * 1000) AS bigint)"

    _TLS_OPTIONS = ("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl")

    def engine(self, url: URL, pool_size: int) -> AsyncEngine:
        # asyncpg knows libpq's options, which are what people have in their URLs, only inside a DSN.
        if tls := {name: value for name, value in url.query.items() if name in self._TLS_OPTIONS}:
            url = url.difference_update_query(tls).update_query_dict({"dsn": f"postgresql://?{urlencode(tls)}"})
        return super().engine(url, pool_size)

    def _engine_options(self, url: URL) -> dict[str, Any]:
        return {
            "isolation_level": "AUTOCOMMIT",  # we say BEGIN ourselves, together with the transaction's settings
            # Only unnamed statements, which is what PgBouncer's transaction mode needs. SQLAlchemy's cache keeps the
            # types of their parameters and columns, so one that is used again is parsed and run in one round trip.
            "connect_args": {
                "timeout": CONNECT_SECONDS,
                "statement_cache_size": 0,
                "prepared_statement_cache_size": 200,
                "prepared_statement_name_func": lambda: "",
            },
        }

    async def begin(self, conn: AsyncConnection, *, write: bool, limits: Limits, owner: str) -> bool:
        name = f"tickwheel {owner}".replace("'", "''")
        status: str = await _driver(conn).execute(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL application_name = '{name}'; SET LOCAL jit = off;"
            f" SET LOCAL idle_in_transaction_session_timeout = '{limits.idle_seconds}s';"
            f" SET LOCAL statement_timeout = {round(limits.statement_seconds * 1000)};"
            " SELECT WHERE current_setting('transaction_read_only') = 'off'"
        )
        return status == "SELECT 1"  # of several statements, asyncpg gives only the last one's count of rows

    async def commit(self, conn: AsyncConnection) -> None:
        await _driver(conn).execute("COMMIT")

    async def rollback(self, conn: AsyncConnection) -> None:
        if _driver(conn).is_in_transaction():
            await _driver(conn).execute("ROLLBACK")

    def abort(self, driver_connection: Any) -> None:
        driver_connection.terminate()

    async def evict(self, conn: AsyncConnection, owner: str) -> None:
        # The idle limit does not run while a statement is half sent, such as between its parse and its bind.
        await conn.execute(
            text(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE application_name = :owner AND usename = current_user"
            ),
            {"owner": f"tickwheel {owner}"},
        )

    async def lock_schema(self, conn: AsyncConnection) -> None:
        await conn.execute(text("SELECT pg_advisory_xact_lock(hashtext('tickwheel schema'))"))

    async def continue_ids(self, conn: AsyncConnection, table: Table) -> None:
        await conn.execute(
            text(f"SELECT setval(pg_get_serial_sequence('{table.name}', 'id'), max(id)) FROM {table.name}")
        )

    async def flaw(self, conn: AsyncConnection) -> str | None:
        encoding = await conn.scalar(select(func.current_setting("server_encoding")))
        return None if encoding == "UTF8" else f"its encoding is {encoding}; create it with ENCODING 'UTF8'"

    async def unsafe_settings(self, conn: AsyncConnection) -> list[str]:
        names = ("fsync", "synchronous_commit")
        return [f"{name} is off" for name in names if await conn.scalar(select(func.current_setting(name))) == "off"]

    def is_deadlock(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in ("40001", "40P01")

    def is_read_only(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) == "25006"

    def is_timeout(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) == "57014"

    def among(self, column: Column[int], ids: list[int]) -> ColumnElement[bool]:
        return column == func.any(literal(ids, ARRAY(column.type)))

    def _has_key(self, column: ColumnElement[str], name: str) -> ColumnElement[bool]:
        # PostgreSQL refuses \u0000 and half a surrogate pair anywhere in the text. Another escape keeps it valid JSON.
        return func.json_extract_path(cast(func.replace(column, "\\u", "\\n"), JSON), name).is_not(None)

    def _source(self, columns: list[Column[Any]]) -> tuple[str, list[str]]:
        arrays = ", ".join(f"CAST(:c{i} AS {_postgres_type(column)}[])" for i, column in enumerate(columns))
        names = [f"c{i}" for i in range(len(columns))]
        return f"unnest({arrays}) AS batch({', '.join(names)})", names

    def _parameters(self, columns: Rows) -> list[dict[str, Any]]:
        return [{f"c{i}": values for i, values in enumerate(columns)}]

    def _constant(self, column: Column[Any]) -> str:
        return f"CAST(:{column.name} AS {_postgres_type(column)})"

    def _each_through_index(self, source: str, table: str, index: str, match: str) -> str:
        return f"{source}, LATERAL (SELECT * FROM {table} WHERE {match} OFFSET 0) AS {table}"

    def _update(self, table: str, changes: str, source: str, match: str) -> str:
        # Statistics lag far behind a table of runs. The second test keeps the planner on the primary key.
        key = match.partition(" = ")[0]
        return f"{super()._update(table, changes, source, match)} AND {key} = ANY(CAST(:c0 AS bigint[]))"


class Mysql(Dialect):
    title = "MySQL"
    driver = "mysql+asyncmy"
    extra = "mysql"
    skips_groups = True
    now_ms = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000"

    def engine(self, url: URL, pool_size: int) -> AsyncEngine:
        return super().engine(url.update_query_dict({"charset": "utf8mb4"}), pool_size)

    def _engine_options(self, url: URL) -> dict[str, Any]:
        return {
            "isolation_level": "READ COMMITTED",
            "connect_args": {
                "connect_timeout": CONNECT_SECONDS,
                **({"ssl": True} if str(url.query.get("ssl")).lower() == "true" else {}),  # the driver refuses the text
                # MySQL 8's default login needs the server's key when there is no TLS, and then nothing is protected.
                "allow_public_key_retrieval": True,
                "init_command": "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', wait_timeout = 28800",
            },
        }

    async def begin(self, conn: AsyncConnection, *, write: bool, limits: Limits, owner: str) -> bool:
        statement, idle = limits
        conn.info["writes"] = write
        # Each statement sees the latest commits anyway, so reads need no transaction, and no round trip to end it.
        settings: dict[str, float] = {"autocommit": int(not write), "net_read_timeout": idle, "net_write_timeout": idle}
        if _is_mariadb(conn):
            settings |= {"idle_transaction_timeout": idle, "max_statement_time": round(statement, 3)}
        else:
            # MySQL limits only a SELECT's time, and other statements' waits for locks.
            if (conn.dialect.server_version_info or ()) >= (5, 7, 8):  # the importer may read from an older one
                settings["max_execution_time"] = round(statement * 1000)
            settings["lock_wait_timeout"] = settings["innodb_lock_wait_timeout"] = math.ceil(statement)
            # It has no limit for idle transactions alone, so the session's is lowered while one may hold locks.
            settings["wait_timeout"] = idle if write else 28800
        assignments = ", ".join(f"{name} = {value}" for name, value in settings.items())
        # We ask, because the server would let an administrator write in spite of `read_only`.
        flags = await self._send(conn, f"SET SESSION {assignments}; SELECT @@read_only, @@innodb_read_only")
        return all(flag in (0, "OFF") for flag in flags)

    async def commit(self, conn: AsyncConnection) -> None:
        await self._end(conn, "COMMIT")

    async def rollback(self, conn: AsyncConnection) -> None:
        await self._end(conn, "ROLLBACK")

    async def _end(self, conn: AsyncConnection, verb: str) -> None:
        if not conn.info["writes"] and not _driver(conn).get_transaction_status():  # a reader may have begun one
            return
        if _is_mariadb(conn):  # the limit must not cut short a commit's wait for a semi-synchronous replica
            await self._send(conn, f"SET STATEMENT max_statement_time = 0 FOR {verb}")
        else:
            await self._send(conn, f"{verb}; SET SESSION wait_timeout = 28800")

    async def _send(self, conn: AsyncConnection, statements: str) -> Any:
        """Several in one round trip. Returns the last one's first row."""
        cursor = _driver(conn).cursor()
        await cursor.execute(statements)
        while await cursor.nextset():
            pass
        return await cursor.fetchone()

    def abort(self, driver_connection: Any) -> None:
        if driver_connection._transport is not None:  # `close` alone would wait until all that is unsent has been sent
            driver_connection._transport.abort()
        driver_connection.close()

    async def lock_schema(self, conn: AsyncConnection) -> None:
        await conn.execute(text("SELECT GET_LOCK(CONCAT('tickwheel ', LEFT(DATABASE(), 50)), 86400)"))

    async def flaw(self, conn: AsyncConnection) -> str | None:
        # A longer statement costs the connection, so it would be tried again for ever.
        size = await conn.scalar(text("SELECT @@max_allowed_packet"))
        return None if size >= 16 * 2**20 else f"its max_allowed_packet is {size}; raise it to 16M or more"

    async def unsafe_settings(self, conn: AsyncConnection) -> list[str]:
        flush = await conn.scalar(text("SELECT @@innodb_flush_log_at_trx_commit"))
        return [f"innodb_flush_log_at_trx_commit is {flush} and not 1"] if flush in (0, 2) else []

    def is_deadlock(self, error: BaseException) -> bool:
        return error.args[:1] == (1213,)

    def is_read_only(self, error: BaseException) -> bool:
        return error.args[:1] in ((1290,), (1792,), (1836,))  # the server's option, the transaction, the storage

    def is_timeout(self, error: BaseException) -> bool:
        return error.args[:1] in ((1969,), (3024,), (1205,))  # MariaDB's limit, MySQL's, and the wait for a lock

    def among(self, column: Column[int], ids: list[int]) -> ColumnElement[bool]:
        # MariaDB turns a list of 1,000 into a join, which can use no further column of the index.
        return or_(*(column.in_(ids[start : start + 900]) for start in range(0, len(ids) or 1, 900)))

    def _has_key(self, column: ColumnElement[str], name: str) -> ColumnElement[bool]:
        # Half a surrogate pair would make the whole text invalid. Another escape keeps it valid JSON.
        return func.json_contains_path(func.replace(column, "\\u", "\\n"), "one", f"$.{name}") == 1

    def _source(self, columns: list[Column[Any]]) -> tuple[str, list[str]]:
        kinds = [_mysql_text(column) if isinstance(column.type, String) else _number_type(column) for column in columns]
        fields = ", ".join(f"c{i} {kind} PATH '$[{i}]'" for i, kind in enumerate(kinds))
        return f"JSON_TABLE(:rows, '$[*]' COLUMNS ({fields})) AS batch", [f"c{i}" for i in range(len(columns))]

    def _overwrite(self, table: Table, values: dict[str, str], add: bool) -> str:
        others = (name for name in values if name not in table.primary_key.columns)
        changes = (f"{name} = {f'{name} + ' * add}{values[name]}" for name in others)
        return f" ON DUPLICATE KEY UPDATE {', '.join(changes)}"

    def _each_through_index(self, source: str, table: str, index: str, match: str) -> str:
        return f"{source} STRAIGHT_JOIN {table} FORCE INDEX ({index}) ON {match}"

    def _update(self, table: str, changes: str, source: str, match: str) -> str:
        return f"UPDATE {source} STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {match} SET {changes}"


def _driver(conn: AsyncConnection) -> Any:
    assert conn.sync_connection is not None
    return conn.sync_connection.connection.driver_connection


def _is_mariadb(conn: AsyncConnection) -> bool:
    return getattr(conn.dialect, "is_mariadb", False)


def _number_type(column: Column[Any]) -> str:
    if isinstance(column.type, Double):
        return "double precision"
    return "boolean" if column.type.python_type is bool else "bigint"


def _postgres_type(column: Column[Any]) -> str:
    return "text" if isinstance(column.type, String) else _number_type(column)


def _mysql_text(column: Column[Any]) -> str:
    length = getattr(column.type, "length", None)
    return f"{f'VARCHAR({length})' if length else 'LONGTEXT'} CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"


_POSTGRES, _MYSQL = Postgres(), Mysql()
DIALECTS: dict[str, Dialect] = {
    "sqlite": Sqlite(),
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}
