"""Setting a database up, upgrading it, and refusing one that a node may not use."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url

import tickwheel as package
from tests.cluster.steps import define, refused_server, tickwheel
from tests.conftest import skip_without
from tests.releases import dumps
from tests.releases.make import HERE
from tests.support.databases import find_program, sql
from tickwheel.errors import Conflict
from tickwheel.store import schema, tables
from tickwheel.store.sql.database import Database

NEXT = f"{int(schema.head()) + 1:04}"


def next_release(folder, *, older_nodes_may_run):
    """The environment of a copy of this release that has one more migration."""
    copy = shutil.copytree(Path(package.__file__).parent, folder / "next" / "tickwheel")
    (copy / "store/migrations/versions/next.py").write_text(
        "import sqlalchemy, alembic.op\n"
        f"revision, down_revision, older_nodes_may_run = {NEXT!r}, {schema.head()!r}, {older_nodes_may_run}\n"
        "def upgrade():\n"
        "    alembic.op.add_column('tw_apps', sqlalchemy.Column('colour', sqlalchemy.Integer))\n"
    )
    return {"PYTHONPATH": str(copy.parent)}


def own_client(url):
    url = make_url(url)
    if url.drivername == "postgresql":
        return [find_program("psql"), "-X", "-v", "ON_ERROR_STOP=1", str(url)]
    where = ["-h", url.host, "-P", str(url.port), "-u", url.username, url.database]
    return [find_program("mariadb", "mysql"), "--no-defaults", *where]


def test_nodes_that_start_together_set_an_empty_database_up_once(shared_url, start_nodes):
    nodes = start_nodes(*[shared_url] * 3)
    assert sql(shared_url, "SELECT version_num FROM tw_schema") == [(schema.head(),)]
    for node in nodes:
        assert {info.address for info in node.client.nodes()} == {each.url for each in nodes}


def test_a_dba_can_run_the_statements_for_nodes_that_never_migrate(shared_url, start_nodes):
    client = own_client(shared_url)
    skip_without(client[0], "the database's own client")
    statements = tickwheel("db", "upgrade", "--sql", "--db", shared_url).stdout
    assert "is empty" in (line := refused_server(shared_url, "--no-migrate"))
    assert "tickwheel db upgrade" in line

    subprocess.run(client, input=statements, text=True, check=True, capture_output=True)
    (node,) = start_nodes(shared_url, arguments=["--no-migrate"])
    define(node.client, ["native"], job={})
    assert len(node.client.trigger("native", "job")) == 1
    assert "up to date" in tickwheel("db", "upgrade", "--sql", "--db", shared_url).stdout


def load_release(url):
    asyncio.run(dumps.load(Database(url), json.loads((HERE / "0.1.0.json").read_text())["tables"]))


def test_a_dba_upgrades_a_released_database_to_the_same_rows_as_a_node_would(db_url, request):
    kind = make_url(db_url).drivername
    other_url = f"{db_url}-other" if kind == "sqlite" else request.getfixturevalue(kind).new_database()
    for url in (db_url, other_url):
        load_release(url)
    statements = asyncio.run(schema.upgrade_sql(db_url))
    if kind == "sqlite":
        with closing(sqlite3.connect(make_url(db_url).database)) as database:
            database.executescript(statements)
    else:
        skip_without(own_client(db_url)[0], "the database's own client")
        subprocess.run(own_client(db_url), input=statements, text=True, check=True, capture_output=True)
    assert "from 0003" in asyncio.run(schema.upgrade(other_url))

    async def rows(url):
        db = Database(url)
        async with db.read() as tx:
            found = {table.name: set(await tx.all(table.select())) for table in tables.metadata.sorted_tables}
        await db.close()
        return found

    assert "up to date" in asyncio.run(schema.upgrade(db_url))
    assert asyncio.run(rows(db_url)) == asyncio.run(rows(other_url))


def test_nothing_is_migrated_beside_a_live_node_of_the_first_release(db_url):
    load_release(db_url)
    sql(db_url, f"UPDATE tw_nodes SET seen_at = {2**62}")  # its lease outlasts the test
    [(address,)] = sql(db_url, "SELECT address FROM tw_nodes")
    with pytest.raises(Conflict, match=f"migration .* cannot run beside .* stop {address} first"):
        asyncio.run(schema.upgrade(db_url))
    assert sql(db_url, "SELECT version_num FROM tw_schema") == [("0003",)]
    sql(db_url, "UPDATE tw_nodes SET seen_at = 0")
    assert "from 0003" in asyncio.run(schema.upgrade(db_url))


def test_an_older_node_keeps_running_beside_a_migration_that_allows_it(shared_url, start_nodes, tmp_path):
    assert "from empty" in tickwheel("db", "upgrade", "--db", shared_url).stdout
    (old,) = start_nodes(shared_url, arguments=["--no-migrate"])
    define(old.client, ["native"], job={})
    (new,) = start_nodes(shared_url, env=next_release(tmp_path, older_nodes_may_run=True))
    assert sql(shared_url, "SELECT version_num FROM tw_schema") == [(NEXT,)]
    assert sql(shared_url, "SELECT name, colour FROM tw_apps") == [("native", None)]
    assert old.client.trigger("native", "job")
    assert old.stop() == 0
    assert old.start().client.trigger("native", "job")
    assert len(list(new.client.runs())) == 2


def test_a_migration_that_older_nodes_cannot_use_waits_for_them_and_then_keeps_them_out(
    shared_url, start_nodes, tmp_path
):
    (old,) = start_nodes(shared_url)
    newer = next_release(tmp_path, older_nodes_may_run=False)
    refusal = tickwheel("db", "upgrade", "--db", shared_url, **newer)
    assert refusal.returncode == 1
    assert f"stop {old.url} first" in refusal.stderr
    assert old.stop() == 0
    assert f"to revision {NEXT}" in tickwheel("db", "upgrade", "--db", shared_url, **newer).stdout
    assert "upgrade Tickwheel on this machine" in refused_server(shared_url)


def test_a_running_node_stops_when_a_dba_applies_a_schema_that_it_may_not_use(postgresql, start_nodes, tmp_path):
    url = postgresql.new_database()
    skip_without(own_client(url)[0], "psql")
    (old,) = start_nodes(url)
    statements = tickwheel("db", "upgrade", "--sql", "--db", url, **next_release(tmp_path, older_nodes_may_run=False))
    subprocess.run(own_client(url), input=statements.stdout, text=True, check=True, capture_output=True)
    assert old.process.wait(40) == 1
    assert "upgrade Tickwheel on this machine" in old.log()
