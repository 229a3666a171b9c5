"""What keeps apps from firing at this moment. The alerts keep an incident open for each, and `doctor` lists them."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import delete, func, select, tuple_

from tickwheel.model.alerts import IncidentCause
from tickwheel.model.values import from_ms
from tickwheel.store import cluster, tables
from tickwheel.store.sql.database import Tx, chunks

_trouble = tables.troubles.c
_note = tables.notes.c


class Trouble(NamedTuple):
    app_id: int
    """0 for the whole cluster's."""
    job_id: int
    """0 for a whole app's."""
    cause: str
    message: str


async def save(tx: Tx, begun: list[Trouble], over: Iterable[tuple[int, int, str]] = ()) -> None:
    await tx.insert(tables.troubles, Trouble._fields, begun, overwrite=True)
    for keys in chunks(over, 500):
        await tx.execute(delete(tables.troubles).where(tuple_(*tables.troubles.primary_key).in_(keys)))


async def reported(tx: Tx, app_ids: list[int] | None = None) -> list[Trouble]:
    """Those that leaders have written."""
    query = select(tables.troubles)
    return [
        Trouble(*row) for row in await tx.many(query if app_ids is None else query.where(_trouble.app_id.in_(app_ids)))
    ]


async def current(tx: Tx, now: int) -> list[Trouble]:
    found = await reported(tx)
    set_aside = select(_note.app_id, func.count(), func.min(_note.set_aside)).where(_note.set_aside.is_not(None))
    for app_id, count, why in await tx.all(set_aside.group_by(_note.app_id)):
        message = (
            f"{count} change(s) could not be applied and were set aside ({why});"
            " `tickwheel apps release` tries them again, and `tickwheel apps drop` discards them"
        )
        found.append(Trouble(app_id, 0, IncidentCause.SET_ASIDE, message))
    if (step := cluster.clock_step(await cluster.settings(tx))) and step.may_be_corrected(now):
        start, end = (from_ms(ms).isoformat(" ", "seconds") for ms in step)
        message = f"the database's clock jumped from {start} to {end}; if that is wrong, set it right"
        found.append(Trouble(0, 0, IncidentCause.CLOCK_STEP, message))
    return found
