"""A shop whose unpaid orders time out, and which syncs each tenant every night.

From this folder: tickwheel dev shop:executor
Then, with the two variables that it prints: python shop.py
"""

import os
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass

from tickwheel import Executor, Fail, Run
from tickwheel.errors import Unavailable

executor = Executor("shop")


def sql(statement: str, *values: object) -> int:
    """Returns how many rows it changed."""
    with closing(sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"))) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS orders (id PRIMARY KEY, state)")
        return database.execute(statement, values).rowcount


@dataclass
class Order:
    id: int


@executor.task(retries=5, retry_on=(sqlite3.OperationalError,), retry_jitter=0.5)
def cancel_order(run: Run, order: Order) -> bool:
    # The payment may have come just as the timer went off.
    return bool(sql("UPDATE orders SET state = 'cancelled' WHERE id = ? AND state = 'placed'", order.id))


def place(order: Order, pay_within: str = "30m") -> int:
    sql("REPLACE INTO orders VALUES (?, 'placed')", order.id)
    return cancel_order.trigger(order, after=pay_within, timer=f"order:{order.id}").id


def pay(order: Order) -> bool:
    """False if the order has timed out."""
    paid = sql("UPDATE orders SET state = 'paid' WHERE id = ? AND state = 'placed'", order.id)
    with suppress(Unavailable):  # the timer then goes off, and finds the order paid
        cancel_order.cancel(timer=f"order:{order.id}")
    return bool(paid)


@dataclass
class Synced:
    rows: int


@executor.job(cron="0 2 * * *")
def tenants(run: Run) -> list[int]:
    return list(range(1, 51))


@executor.job(for_each="tenants", max_concurrent=4, rate="100/s", retries=3)
def sync(run: Run, tenant: int) -> Synced:
    if tenant == 13:
        raise Fail("tenant 13 has closed its account")
    return Synced(rows=tenant * 10)


@executor.job(depends_on="sync", depends_state="ended")
def summary(run: Run) -> str:
    synced = [each.value for each in run.results(sync) if each.value]
    return f"{len(synced)} tenants synced, {sum(each.rows for each in synced)} rows"


if __name__ == "__main__":
    place(Order(1))
    print("order 1 is paid:", pay(Order(1)))
    timeout = cancel_order.handle(place(Order(2), pay_within="1s"))
    print("order 2 is cancelled:", timeout.result(timeout="1m"))
    print("order 2 is paid:", pay(Order(2)))
    tenants.trigger()
    print("the sync has begun; the executor prints its summary")
