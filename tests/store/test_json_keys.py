"""Asking whether a stored JSON text has a key, in the database and in Python."""

import json

from sqlalchemy import select

from tickwheel.model.jobs import stored_field
from tickwheel.store import schema, tables
from tickwheel.store.sql.database import Database

PARAMS = ["", '"keep":{', "keep", "\0", "\\u0000", "\\\0", "\\", "\ud800", "日本😀", "%_"]


async def test_only_a_key_at_the_top_level_counts_whatever_the_other_fields_hold(db_url):
    others = [{"params": text, "tags": ["keep"], "inner": {"keep": {}}} for text in PARAMS] + [{}, {"KEEP": {}}]
    documents = [*others, *({**fields, "keep": {}} for fields in others)]
    db, row = Database(db_url), tables.calendars.c
    await schema.prepare(db, migrate=True)
    async with db.write() as tx:
        rows = [(str(number), json.dumps(document)) for number, document in enumerate(documents)]
        await tx.insert(tables.calendars, ("name", "spec"), rows)
        found = await tx.many(select(row.name).where(tx.dialect.has_key(row.spec, "keep")))
    await db.close()
    assert sorted(int(name) for (name,) in found) == list(range(len(others), len(documents)))


def test_a_stored_field_is_found_only_at_the_top_level():
    fields = {"params": '"depends_on":["a"]\0', "tags": ["depends_on"], "inner": {"depends_on": ["a"]}}
    assert stored_field(json.dumps(fields), "depends_on") is None
    assert stored_field(json.dumps(fields | {"depends_on": ["b"]}), "depends_on") == ["b"]
