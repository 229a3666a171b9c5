"""Copies of XXL executors' logs. They share the table of native logs, but `start` counts lines."""

from tickwheel.store import tables
from tickwheel.store.runs.ledger import RunRow, runs_by_id
from tickwheel.store.sql.database import Tx


async def save(tx: Tx, run: RunRow, chunks: list[tuple[int, str]]) -> None:
    if await runs_by_id(tx, [run.id]):  # if retention has deleted the run, nothing would ever delete its log
        rows = [(run.id, run.app_id, start, text) for start, text in chunks]
        await tx.insert(tables.run_logs, ("run_id", "app_id", "start", "content"), rows, overwrite=True)
