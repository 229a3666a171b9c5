"""Calendars."""

from sqlalchemy import delete, select

from tickwheel.store import tables
from tickwheel.store.sql.database import Tx


async def read_calendars(tx: Tx) -> dict[str, str]:
    return dict(await tx.all(select(tables.calendars)))


async def save_calendars(tx: Tx, changes: dict[str, str | None]) -> None:
    """`changes` maps names to definitions. None deletes that calendar."""
    await tx.insert(tables.calendars, ("name", "spec"), [item for item in changes.items() if item[1]], overwrite=True)
    for name in (name for name, spec in changes.items() if spec is None):
        await tx.execute(delete(tables.calendars).where(tables.calendars.c.name == name))
