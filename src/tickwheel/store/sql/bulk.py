"""Writing very many rows in one transaction, without keeping the engine from SQLite's one writer for long."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache

from sqlalchemy import Column, MetaData, Table, insert, select, update
from sqlalchemy.schema import CreateTable, DropTable

from tickwheel.errors import Unavailable
from tickwheel.store.sql.database import Database, Tx, chunks
from tickwheel.store.sql.dialects.base import Columns, Rows

ROWS_A_STATEMENT = 2000
"""The event loop gets a turn between statements."""


@dataclass(slots=True)
class Batch:
    table: Table
    names: Columns
    rows: Rows
    updates: bool = False
    """Whether they change the rows that their first column names, or are new."""
    staged_in: Table | None = None


@asynccontextmanager
async def staged(db: Database, batches: Iterable[Batch]) -> AsyncIterator[bool]:
    """Hand the large batches to SQLite beforehand, a little at a time, so that `write` has only to copy them.

    They lie in the memory of the writer's connection, for one caller at a time. Yields whether there are any.
    """
    large = [batch for batch in batches if db.dialect.embedded and len(batch.rows) > ROWS_A_STATEMENT]
    waiting = [_temporary(number, batch.table, batch.names) for number, batch in enumerate(large)]
    try:
        for batch, table in zip(large, waiting, strict=True):
            async with db.write() as tx:
                await tx.execute(DropTable(table, if_exists=True))
                await tx.execute(CreateTable(table))
            for rows in chunks(batch.rows, ROWS_A_STATEMENT):
                async with db.write() as tx:
                    await tx.insert(table, batch.names, rows)
            batch.staged_in = table
        yield bool(large)
    finally:
        for table in waiting:
            with suppress(Unavailable):  # what was written stands, and the next caller drops the table
                async with db.write() as tx:
                    await tx.execute(DropTable(table, if_exists=True))


@cache
def _temporary(number: int, table: Table, names: Columns) -> Table:
    columns = (Column(name, table.c[name].type) for name in names)
    return Table(f"tw_staged_{number}", MetaData(), *columns, prefixes=["TEMPORARY"])


async def write(tx: Tx, batches: Iterable[Batch]) -> None:
    for batch in batches:
        table, source, (key, *others) = batch.table, batch.staged_in, batch.names
        if source is None:
            for rows in chunks(batch.rows, ROWS_A_STATEMENT):
                await (tx.update if batch.updates else tx.insert)(table, batch.names, rows)
        elif batch.updates:
            changes = {name: source.c[name] for name in others}
            await tx.execute(update(table).where(table.c[key] == source.c[key]).values(changes))
        else:
            await tx.execute(insert(table).from_select(batch.names, select(source)))
