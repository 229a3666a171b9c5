"""A node's connections to the database: how many there are, who gets one, and when they are dropped."""

import asyncio
from contextlib import suppress
from itertools import pairwise

import anyio
import pytest
from sqlalchemy import func, make_url, select, text

from tests.cluster.test_connections import through
from tests.support.databases import sql
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tickwheel.errors import Unavailable
from tickwheel.store import schema, tables
from tickwheel.store.sql.database import Database


@pytest.fixture
def proxy(shared_url):
    with Proxy(make_url(shared_url).port) as started:
        yield started


@pytest.fixture
async def db(shared_url, proxy):
    database = Database(through(shared_url, proxy.port))
    yield database
    await database.close()


async def ask(transaction, value=1):
    async with transaction as tx:
        return await tx.scalar(select(value))


async def test_abandoning_frozen_connections_fails_their_transactions_and_later_ones_work(db, proxy):
    kinds = [db.read, db.read, db.write, db.engine_read, db.engine_write, db.heartbeat]
    await asyncio.gather(*(ask(kind()) for kind in kinds))

    async def ask_until_frozen():
        async with db.read(seconds=3600) as tx:
            while True:
                await tx.scalar(select(1).suffix_with("-- here"))

    waiting = asyncio.create_task(ask_until_frozen())
    assert await asyncio.to_thread(proxy.freeze_at, rb"-- here")
    db.abandon_connections()
    with pytest.raises(Unavailable):
        await asyncio.wait_for(waiting, 30)
    assert await asyncio.gather(*(ask(kind()) for kind in kinds)) == [1] * len(kinds)


async def test_abandoning_also_fails_a_transaction_that_is_still_connecting(db, proxy):
    proxy.silence()
    waiting = asyncio.create_task(ask(db.read(seconds=3600)))
    await until(lambda: proxy.connections)
    db.abandon_connections()
    with pytest.raises(Unavailable, match="dropped"):
        await waiting


@pytest.mark.parametrize("kind", ["read", "engine_read"])
async def test_one_silent_connection_takes_the_idle_ones_with_it(db, proxy, kind):
    transaction = getattr(db, kind)
    await asyncio.gather(ask(transaction()), ask(transaction()))
    proxy.silence()
    with pytest.raises(Unavailable, match="did not answer in time"):
        await ask(transaction(seconds=1))
    await until(lambda: not any(slot.is_open for pool in db._pools for slot in pool._slots))
    proxy.heal(old_connections=False)
    assert await asyncio.gather(ask(transaction()), ask(transaction())) == [1, 1]


def sessions(url):
    """How many connections the server has to this database, apart from the one that asks."""
    if url.startswith("mysql"):
        others = "information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
    else:
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND usename <> ''"
    return sql(url, f"SELECT count(*) FROM {others}")[0][0]


def sleep(db, seconds):
    return func.sleep(seconds) if db.dialect.title == "MySQL" else func.pg_sleep(seconds)


async def out_of_time(db):
    with suppress(Unavailable):
        await ask(db.read(seconds=1), sleep(db, 60))


async def cancelled(db):
    with suppress(TimeoutError):
        await asyncio.wait_for(ask(db.read(), sleep(db, 1)), 0.1)


async def cancelled_at_every_await(db):
    """As Starlette does to a download whose client has gone."""
    with anyio.move_on_after(0.1):
        await ask(db.read(), sleep(db, 1))


@pytest.mark.parametrize("request_", [out_of_time, cancelled, cancelled_at_every_await])
async def test_requests_that_are_given_up_never_take_more_than_their_connections(db, shared_url, request_):
    engines = (db.engine_read, db.engine_write, db.heartbeat)
    await asyncio.gather(*(ask(kind()) for kind in engines))
    requests, counts = [], []
    for _ in range(10):
        requests += [asyncio.create_task(request_(db)) for _ in range(20)]
        await asyncio.sleep(0.1)
        assert [await ask(kind()) for kind in engines] == [1, 1, 1]
        counts.append(await asyncio.to_thread(sessions, shared_url))
    await asyncio.gather(*requests)
    assert 3 < max(counts) <= 11

    all_in = asyncio.Barrier(8)

    async def meet_the_others():
        async with db.read():
            await all_in.wait()

    await asyncio.gather(*(meet_the_others() for _ in range(8)))  # so none was lost
    await db.close()
    await until(lambda: sessions(shared_url) == 0)


async def test_the_server_ends_a_statement_whose_connection_was_dropped(db, shared_url):
    sql(shared_url, "CREATE TABLE locked (id integer)", "INSERT INTO locked VALUES (1)")
    holder = Database(shared_url)
    async with holder.migration() as held:
        await held.execute(text("UPDATE locked SET id = 2"))
        with pytest.raises(Unavailable):
            async with db.write(seconds=1) as tx:
                asyncio.get_running_loop().call_later(0.2, db.abandon_connections)
                await tx.execute(text("UPDATE locked SET id = 3"))
        await until(lambda: sessions(shared_url) == 1)
    await holder.close()


async def test_a_cancelled_write_is_rolled_back(db_url):
    db, written = Database(db_url), asyncio.Event()
    await schema.prepare(db, migrate=True)

    async def write():
        async with db.write() as tx:
            await tx.insert(tables.counters, ("name", "value"), [("once", 1)])
            written.set()
            while True:
                await tx.now()

    writing = asyncio.create_task(write())
    await written.wait()
    writing.cancel()
    async with db.write() as tx:
        await tx.insert(tables.counters, ("name", "value"), [("once", 2)])
    assert sql(db_url, "SELECT value FROM tw_counters WHERE name = 'once'") == [(2,)]
    await db.close()


async def test_on_sqlite_the_engine_writes_ahead_of_waiting_requests(tmp_path):
    db, order = Database(f"sqlite:///{tmp_path}/db"), []

    async def write(who, transaction):
        async with transaction:
            order.append(who)

    await asyncio.gather(*(write("request", db.write()) for _ in range(50)), write("engine", db.engine_write()))
    assert order.index("engine") == 1
    await db.close()


async def test_a_transaction_takes_a_round_trip_to_begin_one_for_each_statement_and_one_to_commit(db, proxy):
    await schema.prepare(db, migrate=True)

    async def round_trips(name):
        counts = [proxy.round_trips]
        async with db.engine_write() as tx:
            counts.append(proxy.round_trips)
            await tx.all(select(tables.counters).where(tables.counters.c.name == name))
            counts.append(proxy.round_trips)
            await tx.insert(tables.counters, ("name", "value"), [(name, 1)])
            counts.append(proxy.round_trips)
        return [after - before for before, after in pairwise([*counts, proxy.round_trips])]

    await round_trips("first")
    assert await round_trips("second") == [1, 1, 1, 1]


async def test_a_read_only_server_is_left_by_whoever_writes_even_as_administrator(db, shared_url):
    await ask(db.write())
    reader, name = Database(shared_url), make_url(shared_url).database
    if db.dialect.title == "MySQL":
        switch = "SET GLOBAL read_only = {}"
    else:
        switch = f"ALTER DATABASE {name} SET default_transaction_read_only = {{}}"
        db.abandon_connections()  # the setting holds for new ones
    admin = shared_url.replace(name, "mysql" if db.dialect.title == "MySQL" else "postgres")
    sql(admin, switch.format(1))
    try:
        for kind in (db.write, db.read):
            with pytest.raises(Unavailable, match="is read-only"):
                await ask(kind())
        await until(lambda: sessions(shared_url) == 0)
        assert await ask(reader.read()) == 1
    finally:
        sql(admin, switch.format(0))
        await reader.close()
    assert await ask(db.write()) == 1
