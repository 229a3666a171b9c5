"""The handlers of jobs.yaml.

Each day has a folder such as data/2026-10-08, where the bank leaves payments-0.txt to payments-7.txt and refunds.txt,
with one amount a line. Every handler may run again, since it only overwrites what it wrote.
"""

import os
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

from tickwheel import Executor, Run

executor = Executor("settlement")


def folder_of(run: Run) -> Path:
    """By the due time, not today's date, so that a retry after midnight or a backfill settles the right day."""
    day = run.due_at.astimezone(ZoneInfo("Asia/Shanghai")).date()
    return Path(os.environ.get("SETTLEMENT_DATA", "data"), str(day))


def add_up(statement: Path) -> str:
    total = str(sum(map(Decimal, statement.read_text().split())))
    statement.with_suffix(".total").write_text(total)
    return total


@executor.handler("settle_payments")
def settle_payments(run: Run) -> str:
    return add_up(folder_of(run) / f"payments-{run.shard_index}.txt")


@executor.handler("settle_refunds")
def settle_refunds(run: Run) -> str:
    return add_up(folder_of(run) / "refunds.txt")


@executor.handler("close_books")
def close_books(run: Run) -> str:
    folder = folder_of(run)
    payments = sum(Decimal(path.read_text()) for path in folder.glob("payments-*.total"))
    refunds = Decimal(run.parents["settle-refunds"])
    return f"{folder.name}: net {payments - refunds}"
