"""A database's rows as JSON, which any of the three engines can load."""

import json
import sqlite3
from contextlib import closing

from alembic import command
from sqlalchemy import MetaData, delete, insert, update

from tickwheel.store import schema


def rows_of(sqlite_file):
    """For each table that has rows: its column names, and then the rows."""
    with closing(sqlite3.connect(sqlite_file)) as database:
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'tw%' ORDER BY 1")
        cursors = {name: database.execute(f"SELECT * FROM {name}") for (name,) in names.fetchall()}
        tables = {name: [[each[0] for each in cursor.description], *cursor] for name, cursor in cursors.items()}
    return {name: rows for name, rows in tables.items() if rows[1:]}


def as_text(value):
    """JSON with a line for each row of a table, and for each item of a list in an answer."""
    if isinstance(value, dict):
        return "{\n" + ",\n".join(f"{json.dumps(key)}:{as_text(each)}" for key, each in value.items()) + "\n}"
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    return "[\n" + ",\n".join(map(compact, value)) + "\n]" if isinstance(value, list) and value else compact(value)


async def load(db, tables):
    """Into an empty database, which gets the schema that these rows were stored under. Their nodes are dead."""
    _, (revision,) = tables[schema.VERSION_TABLE]
    found = MetaData()
    db.create_file()
    try:
        async with db.migration() as tx:
            await tx.conn.run_sync(lambda conn: command.upgrade(schema._config(connection=conn), revision))
            await tx.conn.run_sync(found.reflect)
            for name, (columns, *rows) in tables.items():
                table = found.tables[name]
                await tx.execute(delete(table))  # migrations put rows in some
                await tx.conn.execute(insert(table), [dict(zip(columns, row, strict=True)) for row in rows])
                if table.autoincrement_column is not None:
                    await db.dialect.continue_ids(tx.conn, table)
            await tx.execute(update(found.tables["tw_nodes"]).values(seen_at=0))  # whatever today's date is
    finally:
        await db.close()
