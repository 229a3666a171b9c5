"""What each version of an app's code declares."""

from typing import NamedTuple

from sqlalchemy import delete, select

from tickwheel.store import tables
from tickwheel.store.sql.database import Tx


class Release(NamedTuple):
    app_id: int
    digest: str
    declared: str
    arrived_at: int
    left_at: int | None


async def read_releases(tx: Tx, app_id: int) -> list[Release]:
    return [Release(*row) for row in await tx.all(select(tables.releases).where(tables.releases.c.app_id == app_id))]


async def replace_releases(tx: Tx, app_id: int, rows: list[Release]) -> None:
    await tx.execute(delete(tables.releases).where(tables.releases.c.app_id == app_id))
    await tx.insert(tables.releases, Release._fields, rows)
