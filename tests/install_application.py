"""An application that has only the SDK. `install_sdk.py` runs it as an executor, and as the program that triggers."""

from dataclasses import dataclass
from datetime import date
from importlib.util import find_spec

from tickwheel import Executor, Run, RunFailed, testing
from tickwheel.client import Client
from tickwheel.errors import NotFound

executor = Executor("shop")


@dataclass
class Order:
    number: int
    day: date


@dataclass
class Receipt:
    order: Order
    total: float


@executor.task
def bill(run: Run, order: Order) -> Receipt:
    print("billing", order.number)
    return Receipt(order, order.number * 1.5)


@executor.task
async def count(run: Run, text: str) -> int:
    return len(text)


@executor.job(cron="0 2 * * *", zone="Asia/Shanghai", isolation="thread")
def nightly(run: Run) -> None:
    raise ValueError("no such customer")


if HAS_PYDANTIC := bool(find_spec("pydantic")):
    from pydantic import BaseModel, Field

    class Customer(BaseModel):
        name: str
        visits: int = Field(ge=0)

    @executor.task
    def visit(run: Run, customer: Customer) -> Customer:
        return Customer(name=customer.name, visits=customer.visits + 1)


def refusal(kind, call):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


def main():
    order = Order(4, date(2030, 1, 31))
    assert bill.trigger(order).result(timeout="60s") == Receipt(order, 6)
    assert count.trigger("好" * 10_000).result(timeout="60s") == 10_000
    assert "no such customer" in refusal(RunFailed, lambda: nightly.trigger().result(timeout="60s"))
    assert testing.call(bill, order).succeeded
    with Client() as client:
        assert client.job("shop", "nightly").zone == "Asia/Shanghai"
        assert "billing 4" in client.log(next(client.runs("shop", "bill", state="succeeded")).id).text
        assert "absent" in refusal(NotFound, lambda: client.job("shop", "absent"))
    if HAS_PYDANTIC:
        assert visit.trigger(Customer(name="Ada", visits=1)).result(timeout="60s") == Customer(name="Ada", visits=2)
        assert "visits" in testing.call(visit, '{"name": "Ada", "visits": -1}').message
        assert "vists" in testing.call(visit, '{"name": "Ada", "visits": 1, "vists": 1}').message


if __name__ == "__main__":
    main()
