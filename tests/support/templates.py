"""Databases that already have this release's tables. Each kind is migrated once in a process, and then copied."""

import asyncio
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from pathlib import Path

from sqlalchemy import make_url

from tests.support.databases import Postgres, sql
from tickwheel.store import schema


def migrated_sqlite(folder):
    path = folder / "tickwheel.db"
    path.touch(0o600)  # as a node would make it
    path.write_bytes(_sqlite_template())
    return f"sqlite:///{path}"


def migrated_database(server):
    if isinstance(server, Postgres):
        return server.new_database(f"TEMPLATE {_template(server)}")
    sql(url := server.new_database(), *_mysql_statements(server))
    return url


def _migrate(url):
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        thread.submit(asyncio.run, schema.upgrade(url)).result()


@cache
def _sqlite_template():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "template.db")
        _migrate(f"sqlite:///{path}")
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return path.read_bytes()


@cache
def _template(server):
    _migrate(url := server.new_database())
    return make_url(url).database


@cache
def _mysql_statements(server):
    """MySQL has no templates, but making each table in its final form saves all the ALTERs."""
    template = _template(server)
    url, statements = server.url(template), []
    for (table,) in sql(url, "SHOW TABLES"):
        statements.append(f"CREATE TABLE {table} LIKE {template}.{table}")
        if sql(url, f"SELECT 1 FROM {table} LIMIT 1"):
            statements.append(f"INSERT INTO {table} SELECT * FROM {template}.{table}")
    return statements
