"""`tickwheel.testing`, `Jobs`, and the way of params from a trigger to its handler. None of it needs a server."""

import asyncio
import sys
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Literal, NotRequired, TypedDict
from uuid import UUID

import pydantic
import pydantic.v1
import pytest

from tickwheel import Executor, Jobs, testing
from tickwheel.errors import Invalid


@dataclass
class Order:
    id: int


def test_a_call_has_the_declared_params_and_shows_its_exception():
    executor = Executor("shop")

    @executor.job(cron="0 2 * * *", params=Order(7))
    def plain(run, order: Order):
        return 14 // order.id, run.job

    @executor.task
    async def later(run, order: Order | None = None):
        raise KeyError(order)

    assert (testing.call(plain).value, testing.call(plain).exception) == ([2, "plain"], None)
    assert isinstance(testing.call(plain, Order(0)).exception, ZeroDivisionError)
    assert testing.call(later).exception.args == (None,)


def test_bad_declarations_fail_with_no_server():
    executor = Executor("shop")
    misspelt = executor.job("a", crn="0 2 * * *")(lambda run: None)
    executor.job("b", cron="61 * * * *", zone="Europe/Berln")(lambda run: None)
    executor.job("c", depends_on="shop/d")(lambda run: None)
    executor.job("d", depends_on="c", keep={"age": timedelta(days=3)})(lambda run: None)
    executor.handler("e")(lambda run, a, b: None)
    with pytest.raises(Invalid) as refusal:
        testing.check(executor)
    for words in (
        "'a': crn: unknown field; did you mean 'cron'",
        "'b': cron:",
        "Europe/Berlin",
        "c -> d",
        "handler 'e'",
    ):
        assert words in str(refusal.value)
    assert len(str(refusal.value).splitlines()) == 5
    with pytest.raises(Invalid, match="crn"):
        testing.call(misspelt)


def test_due_times_follow_the_zone_and_the_calendar():
    executor = Executor("shop")
    nightly = executor.job("a", cron="30 2 * * *", zone="Europe/Berlin")(lambda: None)
    times = testing.due_times(nightly, 2, after=datetime(2027, 3, 26, 12, tzinfo=UTC))
    assert [each.isoformat() for each in times] == ["2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00"]
    on_workdays = executor.job("b", cron="0 9 * * *", calendar="office")(lambda: None)
    times = testing.due_times(
        on_workdays,
        1,
        after=datetime(2027, 1, 1, 12, tzinfo=UTC),
        calendar={"holidays": ["2027-01-04"], "weekend": ["sat", "sun"]},
    )
    assert times == [datetime(2027, 1, 5, 9, tzinfo=UTC)]
    with pytest.raises(Invalid, match="calendar"):
        testing.due_times(on_workdays)


def test_triggers_are_captured_as_a_server_would_keep_them():
    task = Executor("shop").task("cancel")(handler_of(Order))
    with testing.capture() as made:
        task.trigger_many([Order(1), Order(2)], idempotency_key="k")
        task.trigger_many([Order(1), Order(2)], idempotency_key="k")
        asyncio.run(task.atrigger(Order(3), after="30m", timer="three"))
        task.trigger(Order(4), after="30m", timer="four")
        assert (task.move("three", after="1h"), task.move("five", after="1h")) == (True, False)
        assert (task.cancel("four"), task.cancel("four")) == (True, False)
    assert made.params_of(task) == [Order(1), Order(2), Order(3)]
    assert made[-1] == testing.Triggered("shop", "cancel", '{"id":3}', after=timedelta(hours=1), timer="three")


def test_jobs_of_several_modules_are_included_in_one_executor():
    executor, billing, inner, mail = Executor("shop"), Jobs(), Jobs(), Jobs("shop")
    early = inner.task("early")(lambda: None)
    with pytest.raises(Invalid, match="include them"):
        early.trigger()
    billing.include(inner)
    executor.include(billing, mail, inner)
    late = inner.job("late", depends_on=[early])(lambda: None)
    mail.handler("send")(lambda: None)
    assert list(executor.handlers) == ["early", "late", "send"]
    assert [(job["name"], job.get("depends_on")) for job in executor.jobs] == [("early", None), ("late", ["early"])]
    with testing.capture() as made:
        late.trigger()
    assert made == [testing.Triggered("shop", "late")]
    for mistake, words in (
        (lambda: mail.task("early")(lambda: None), "two handlers named 'early'"),
        (lambda: Executor("shop").include(mail), "elsewhere"),
        (lambda: executor.include(Jobs("other")), "of app 'other'"),
    ):
        with pytest.raises(Invalid, match=words):
            mistake()


def handler_of(kind, got=None):
    def handler(run, params: kind):
        got.append(params)

    return handler


def delivered(value):
    got = []
    task = Executor("shop").task("task")(handler_of(type(value), got))
    with testing.capture() as made:
        task.trigger(value)
    assert testing.call(task, made[0].params).message is None
    assert "unknown field" in testing.call(task, made[0].params.replace("{", '{"typo":1,', 1)).message
    return got[0]


class Computed(pydantic.BaseModel):
    net: int

    @pydantic.computed_field
    def gross(self) -> int:
        return self.net * 2


class Aliased(pydantic.BaseModel):
    written: int = pydantic.Field(serialization_alias="Written")
    read: int = pydantic.Field(validation_alias="Read")


class Measured(pydantic.BaseModel):
    value: float | None


class OfPydantic1(pydantic.v1.BaseModel):
    order_id: int = pydantic.v1.Field(alias="orderId")
    day: date
    price: Decimal = Decimal("12345678901234567.10")


class Colour(Enum):
    RED = 1


class Address(TypedDict):
    town: str
    floor: NotRequired[int]


@dataclass
class Everything:
    when: datetime
    money: Decimal | None
    ids: dict[int, set[UUID]]
    pair: tuple[Colour, Literal["a", "b"]]
    address: Address
    file: Path
    parts: list["Everything"] = field(default_factory=list)
    total: int = field(init=False, default=3)


def everything(*parts):
    when, ids = datetime(2027, 1, 1, tzinfo=UTC), {1: {UUID(int=5)}}
    return Everything(when, Decimal("0.10"), ids, (Colour.RED, "a"), {"town": "北京"}, Path("/a"), [*parts])


@pytest.mark.parametrize(
    "value", [Computed(net=1), Aliased(written=1, Read=2), OfPydantic1(orderId=1, day="2027-01-04")], ids=repr
)
def test_a_model_reaches_its_handler_as_it_was_sent(value):
    assert delivered(value) == value


def test_dataclasses_need_no_pydantic(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)
    assert delivered(everything(everything())) == everything(everything())


def test_what_the_handler_could_not_read_is_refused_at_the_trigger():
    with pytest.raises(Invalid, match="no number Infinity"):
        delivered(Measured(value=float("inf")))
    with pytest.raises(Invalid, match="could not read them: id: this field is required"):
        Executor("shop").task("task")(handler_of(Order)).trigger({})
    assert "no number NaN" in testing.call(lambda: [Measured(value=float("nan"))]).value_error
    assert testing.call(lambda: [None, "nan"]).value == [None, "nan"]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


def test_params_are_never_dropped_or_leaked_in_silence():
    def tidy(run, dry_run: bool = False):
        return dry_run

    def without_run(order: Order): ...

    executor = Executor("shop")
    task = executor.task(tidy)
    assert (testing.call(task, True).value, testing.call(task).value) == (True, False)
    for declared, params, words in (
        (executor.job("job")(tidy), True, "would not get them"),
        (executor.task(without_run), Order(1), "first argument is the run"),
        (executor.task("login")(handler_of(Login)), {"password": "abc"}, "holds a secret"),
    ):
        with testing.capture(), pytest.raises(Invalid, match=words):
            declared.trigger(params)
    executor.job("hourly", every="1h")(handler_of(Order))
    with pytest.raises(Invalid, match="'hourly': bad params: id: this field is required"):
        testing.check(executor)
