"""A node's connections to the database: how many there are, who gets one, and when they are dropped."""

import asyncio

import pytest
from sqlalchemy import make_url, select

from tests.cluster.test_connections import through
from tests.support.proxy import Proxy
from tickwheel.errors import Unavailable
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
