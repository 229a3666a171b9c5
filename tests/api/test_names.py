"""Names with combining marks."""

from html import unescape

import pytest

from tests.console.stock import PASSWORD, Visitor
from tickwheel.client.connection import job_path
from tickwheel.model.names import is_name, normal_name
from tickwheel.model.xxl_jobs import name_from

HINDI, THAI = "बिलिंग", "ชำระเงิน"
STORED, TYPED = "\u092b\u093c\u093e\u0907\u0932", "\u095e\u093e\u0907\u0932"
"""फ़ाइल, with its dot as a mark and as a part of its letter."""


def test_a_function_keeps_its_thai_name():
    def ส่งน้ำ(): ...

    assert normal_name(ส่งน้ำ.__name__) == normal_name("ส่งน้ำ")


async def test_either_spelling_names_one_thing_everywhere(world):
    job = {"app": TYPED, "handler": "work"}
    document = {
        "name": TYPED,
        "apps": [{"name": TYPED, "token": "hindi-token"}],
        "calendars": [{"name": TYPED}],
        "jobs": [
            {**job, "name": TYPED, "cron": "0 0 1 1 *", "calendar": STORED},
            {**job, "name": THAI, "depends_on": f"{STORED}/{TYPED}"},
            {**job, "name": "ชำระเงน"},  # another name, although it lacks only a mark
        ],
    }
    await world.call("POST", "apply", document)
    exported = await world.call("GET", "export", name=TYPED)
    assert (await world.call("POST", "apply", exported, prune="true"))["unchanged"] == 5
    executor = await world.native(app=TYPED, token="hindi-token")
    run_id = await world.trigger(TYPED, TYPED)
    assert [order.job for order in executor.got] == [STORED, THAI]
    assert (await world.runs(TYPED, TYPED))[0]["id"] == run_id
    steps = (await world.call("GET", f"apps/{STORED}/jobs/{TYPED}/workflow"))["items"]
    assert [step["job"] for step in steps] == [STORED, THAI]
    for route, query in (
        ("jobs", {"job": TYPED}),
        ("jobs", {"search": TYPED}),
        ("audit", {"target": f"{TYPED}/{THAI}"}),
    ):
        assert len((await world.call("GET", route, **query))["items"]) == 1
    await world.call("GET", f"calendars/{TYPED}/days", year=2030)

    await world.call("PUT", f"users/{STORED}", {"password": PASSWORD, "roles": {TYPED: "viewer"}})
    page = await (await Visitor(world).log_in(TYPED)).get(f"apps/{TYPED}/jobs/{THAI}")
    assert f"The jobs file named {STORED}" in unescape(page.text)
    await world.call("DELETE", f"users/{TYPED}")
    assert job_path(TYPED, THAI) == job_path(STORED, THAI)


@pytest.mark.parametrize(
    "text", ["", "\u093fa", "a\u200db", "a\ufe0f", "a\u034f", "a\u20dd", "बि ल", "बि/ल", "बि" * 65]
)
def test_a_mark_cannot_come_first_or_be_invisible(text):
    assert not is_name(normal_name(text))


def test_a_name_that_the_first_release_stored_keeps_its_spelling():
    assert [normal_name(text) for text in ("\u095e\u0932", "10\u2126")] == ["\u095e\u0932", "10\u2126"]


def test_an_import_names_a_job_as_people_type_it():
    made = [name_from(text) for text in (f"{HINDI} {TYPED}!", THAI, "İzmir cafe\u0301", "\u093f ✔\ufe0f x")]
    assert made == [f"{HINDI}-{STORED}", THAI, "izmir-café", "x"]
