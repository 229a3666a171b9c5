"""Tasks and a fan-out, for an executor to run and for the tests to trigger."""

import os
from dataclasses import dataclass

from tickwheel import Executor, Fail, Retry, Run

executor = Executor(os.environ.get("APP", "shop"))


@dataclass
class Order:
    id: int


@dataclass
class Receipt:
    order: int
    attempt: int
    key: str


@executor.task(retries=3, retry_delay="1h", retry_on=(ConnectionError,))
def charge(run: Run, order: Order) -> Receipt:
    if order.id < 0:
        raise Fail("no such order") if order.id == -1 else KeyError(order.id)
    if order.id == 7 and run.attempt == 1:
        raise Retry(after=0.01)
    return Receipt(order.id, run.attempt, run.key)


@executor.task
async def echo(run: Run, kind: str):
    return {"long": "é\n" * 300_000, "odd": float("nan"), "huge": "x" * 8_000_000, "empty": ""}.get(kind, kind)


@executor.job
def tenants(run: Run) -> list[int]:
    return list(range(2100))


@executor.job(for_each="tenants", isolation="thread")
def sync(run: Run, tenant: int) -> Order:
    return Order(tenant + len(run.root_params))


@executor.job(depends_on="sync", depends_state="ended")
def summary(run: Run) -> int:
    total = sum(each.value.id for each in run.results(sync))
    echo.trigger(f"{total} of {len(next(iter(run.results('tenants'))).value)}", after="1h", timer="summary")
    return total
