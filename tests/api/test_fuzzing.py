"""Whatever is sent, the answer is a clear one: never a 500, a hang, or a scheduler that has stopped."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from tickwheel import wire
from tickwheel.errors import Invalid
from tickwheel.schedule import cron_schedule

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)

ODD = [
    None,
    True,
    -1,
    0,
    2**31,
    2**63,
    10**30,
    1e308,
    0.5,
    "",
    " ",
    "\x00",
    "\ud800",
    "x" * 70_000,
    "9" * 5000,
    "٣",
    [],
    [None],
    {},
    {"a": 1},
]
ODD += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", "2999-12-31T23:59:59-23:59", "3660d"]

anything = st.recursive(
    st.sampled_from(ODD[:13]) | st.integers() | st.text(max_size=5) | st.sampled_from(["succeeded", "work"]),
    lambda inner: st.lists(inner, max_size=5),
    max_leaves=12,
)
cron_field = st.lists(
    st.sampled_from([*"0123456789*?/-,LW#", "31", "MON", "JAN", "2030", "，", "²"]), min_size=1, max_size=4
)


@SEEDED
@given(st.lists(st.just("*") | st.just("1") | cron_field.map("".join), min_size=4, max_size=8).map(" ".join))
def test_a_cron_expression_is_refused_or_gives_later_times(text):
    try:
        schedule = cron_schedule(text, "Europe/Berlin")
    except Invalid as error:
        assert str(error)
    else:
        due = schedule.next_after(1_900_000_000_000)
        assert due is None or due > 1_900_000_000_000


@SEEDED
@given(st.dictionaries(st.sampled_from(wire.Report.__struct_fields__), anything), st.binary(max_size=3))
def test_a_report_is_refused_or_well_typed(fields, noise):
    try:
        report = wire.decode_from_executor(
            json.dumps({"number": 1, "clock": 0, **fields}).encode() + noise, wire.Report
        )
    except Invalid as error:
        assert "not a valid report" in str(error)
    else:
        assert all(0 <= result.run < 2**62 for result in report.results)


VALID = {
    "JobBody": {"handler": "work", "every": "1h"},
    "Preview": {"every": "1h"},
    "Backfill": {"start": "2029-12-31T22:00:00Z", "end": "2029-12-31T23:00:00Z"},
    "Drain": {"executor": "a"},
}
PLACES = {"app": "shop", "job": "job", "run_id": "1"}


async def test_an_odd_value_in_any_field_or_parameter_of_any_route_gets_a_clear_answer(sqlite_world, caplog):
    world = sqlite_world
    await world.job(every="1h")
    await world.trigger()
    api = await world.call("GET", "/openapi.json")

    async def send(method, path, query=None, body=None):
        headers = {"Authorization": f"Bearer {world.settings.admin_token}"}
        async with world.http.request(method, world.url + path, params=query, json=body, headers=headers) as response:
            assert response.status < 500, (method, path, query, str(body)[:300], await response.text())

    texts = [str(value) for value in ODD if value != "\ud800" and len(str(value)) < 6000]
    for template, methods in api["paths"].items():
        for method, operation in methods.items():
            path = re.sub("{([^}]*)}", lambda match: PLACES.get(match[1], "1"), template)
            for parameter in operation.get("parameters", []):
                for text in texts[::2] if parameter["in"] == "query" else ["%00", "9" * 30, "-1"]:
                    if parameter["in"] == "query":
                        await send(method, path, {parameter["name"]: text})
                    elif parameter["in"] == "path":
                        places = PLACES | {parameter["name"]: text}
                        await send(method, re.sub("{([^}]*)}", lambda m, p=places: p.get(m[1], "1"), template))
            if reference := re.search(r"schemas/([\w-]+)", str(operation.get("requestBody"))):
                for field in api["components"]["schemas"][reference[1]]["properties"]:
                    for value in ODD:
                        await send(method, path, body={**VALID.get(reference[1], {}), field: value})
    await world.settle()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
