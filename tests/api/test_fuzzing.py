"""Whatever is sent, the answer is a clear one: never a 500, a hang, or a scheduler that has stopped."""

import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tickwheel.errors import Invalid
from tickwheel.schedule import cron_schedule

SEEDED = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow], max_examples=300
)

EDGES_OF_TIME = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", "2999-12-31T23:59:59-23:59"]
ODD = [None, -1, 2**31, 2**63, 1e308, " ", "\x00", "\ud800", "9" * 5000, "٣", "3660d", *EDGES_OF_TIME]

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


VALID = {
    "JobBody": {"handler": "work", "every": "1h"},
    "Preview": {"every": "1h"},
    "Backfill": {"start": "2029-12-31T22:00:00Z", "end": "2029-12-31T23:00:00Z"},
    "Drain": {"executor": "a"},
}
PLACES = {"app": "shop", "job": "job", "run_id": "1"}


async def test_an_odd_value_in_an_otherwise_valid_request_gets_a_clear_answer(sqlite_world, caplog):
    """Such as the edges of time and half a surrogate pair, which schemathesis does not think of."""
    world = sqlite_world
    await world.job(every="1h")
    await world.trigger()
    api = await world.call("GET", "/openapi.json")

    async def send(method, path, query=None, body=None):
        headers = {"Authorization": f"Bearer {world.settings.admin_token}"}
        async with world.http.request(method, world.url + path, params=query, json=body, headers=headers) as response:
            assert response.status < 500, (method, path, query, str(body)[:300], await response.text())

    for template, methods in api["paths"].items():
        for method, operation in methods.items():
            path = re.sub("{([^}]*)}", lambda match: PLACES.get(match[1], "1"), template)
            for parameter in operation.get("parameters", []):
                for text in EDGES_OF_TIME * ("date-time" in str(parameter)):
                    await send(method, path, {parameter["name"]: text})
            if reference := re.search(r"schemas/([\w-]+)", str(operation.get("requestBody"))):
                for field in api["components"]["schemas"][reference[1]]["properties"]:
                    for value in ODD:
                        await send(method, path, body={**VALID.get(reference[1], {}), field: value})
    await world.settle()
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
