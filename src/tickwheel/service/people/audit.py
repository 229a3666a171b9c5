"""Who changed what, and when. An entry commits with its change, and never holds a secret."""

from typing import Any

import msgspec

from tickwheel.model.documents import Page
from tickwheel.model.names import normal_name
from tickwheel.model.users import AuditEntry
from tickwheel.model.values import from_ms, storable
from tickwheel.service.callers import Caller
from tickwheel.service.context import Context
from tickwheel.service.lookup import app_filter, read_cursor
from tickwheel.store.definitions.apps import read_apps
from tickwheel.store.people.audit import AuditRow, audit_page

Values = dict[str, Any] | str | None
"""The values before or after a change: a dict of fields, or the same as JSON text."""


def entry(
    now: int, caller: Caller, action: str, app_id: int | None, target: str, before: Values = None, after: Values = None
) -> AuditRow:
    old, new = (msgspec.json.encode(each).decode() if isinstance(each, dict) else each for each in (before, after))
    return AuditRow(now, caller.name, action, app_id, target, old, new)


class Audit:
    def __init__(self, context: Context) -> None:
        self.db = context.db

    async def page(
        self,
        caller: Caller,
        *,
        app: str | None = None,
        target: str | None = None,
        actor: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[AuditEntry]:
        """Newest first. A user who is not an administrator sees only the entries of their own apps."""
        caller.need_person("read the audit trail")
        (before,) = read_cursor(cursor, 1) or (None,)
        async with self.db.read() as tx:
            rows = await audit_page(
                tx,
                app_ids=await app_filter(tx, caller, app),
                target=target and "/".join(map(normal_name, storable(target).split("/", 1))),
                actor=actor and normal_name(storable(actor)),
                before=before,
                limit=limit + 1,
            )
            names = {row.id: row.name for row in await read_apps(tx, {row.app_id or 0 for _, row in rows})}
        items = [
            AuditEntry(
                id=entry_id,
                at=from_ms(row.at),
                actor=row.actor,
                action=row.action,
                app=names.get(row.app_id or 0),
                target=row.target,
                before=msgspec.json.decode(row.old_values or "null"),
                after=msgspec.json.decode(row.new_values or "null"),
            )
            for entry_id, row in rows[:limit]
        ]
        return Page(items, str(items[-1].id) if len(rows) > limit else None)
