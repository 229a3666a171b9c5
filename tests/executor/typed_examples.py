"""Uses of the API for a type checker. It must refuse each line that ends in `wrong`, and no other."""

from dataclasses import dataclass
from datetime import timedelta
from typing import assert_type

from tickwheel import Executor, Jobs, Run
from tickwheel.client import AsyncClient, Client
from tickwheel.model.jobs import JobBody, JobEntry, Overlap
from tickwheel.model.runs import RunInfo

executor = Executor("shop")
jobs = Jobs()


@dataclass
class Order:
    id: int


@executor.task(retries=3, retry_on=(ConnectionError,), retry_delay=timedelta(seconds=1), rate="10/s")
def charge(run: Run, order: Order) -> int:
    return order.id


@jobs.task
async def fetch(run: Run, order: Order) -> list[Order]:
    return [order]


@executor.job(cron="0 2 * * *", overlap="skip", keep={"age": "30d"}, alerts=["ops"], tags=["a"])
def nightly(run: Run) -> str:
    assert_type(next(iter(run.results(fetch))).value, list[Order] | None)
    return ""


@executor.job(depends_on=[nightly, "other"], for_each=fetch)
async def no_arguments() -> None: ...


@executor.handler("named", concurrency=2)
def plain(run: Run) -> int:
    return 1


async def right(run: Run, client: AsyncClient) -> None:
    assert_type(charge.trigger(Order(1), after="30m", timer="a").result(timeout=5), int)
    assert_type(charge.trigger_many([Order(1)])[0].result(), int)
    assert_type(await (await fetch.atrigger(Order(1))).aresult(), list[Order])
    assert_type(nightly.trigger({"any": "data"}).result(), str)
    assert_type(charge(run, Order(1)) + plain(run), int)
    assert_type(await fetch(run, Order(1)), list[Order])
    assert_type(await client.run(1), RunInfo)
    assert_type([each async for each in client.runs("shop", limit=3)], list[RunInfo])
    body = JobBody(every="5m", overlap="allow", handler="h")
    assert_type(body.every, timedelta | None)
    assert_type(body.overlap, Overlap)
    Client().put_job("shop", "job", JobEntry(app="shop", name="job", overlap=Overlap.SKIP, handler="h"))


def without_run(order: Order) -> None: ...


async def wrong(run: Run, client: AsyncClient) -> None:
    executor.job(crn="0 2 * * *")  # wrong
    executor.job(retries="three")  # wrong
    executor.job(overlap="nope")  # wrong
    executor.task(cron="0 2 * * *")  # wrong
    executor.handler(isolation="fork")  # wrong
    executor.job(cron="0 2 * * *")(without_run)  # wrong
    executor.task(without_run)  # wrong
    executor.handler("name")(without_run)  # wrong
    charge.trigger("1")  # wrong
    charge.trigger(Order(1), delay="30m")  # wrong
    charge.trigger_many([1])  # wrong
    charge(run, 1)  # wrong
    charge.trigger(Order(1)).result().upper()  # wrong
    await client.run("1")  # wrong
    JobBody(every="5m", overlap="nope")  # wrong
    JobEntry(name="job")  # wrong
