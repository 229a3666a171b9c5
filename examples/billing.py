"""Typed params, progress, stopping and hooks. From this folder: tickwheel dev billing:executor"""

import logging
import sqlite3
import time
from dataclasses import dataclass

from tickwheel import Executor, Run

executor = Executor("billing")
log = logging.getLogger(__name__)
connections: list[sqlite3.Connection] = []


@dataclass
class Batch:
    region: str
    customers: int = 10


@executor.on_startup
def connect() -> None:
    connections.append(sqlite3.connect(":memory:"))
    connections[0].execute("CREATE TABLE invoice (region, customer, day, UNIQUE (region, customer, day))")


@executor.on_shutdown
def disconnect() -> None:
    connections.pop().close()


@executor.job(cron="0 2 * * *", zone="Asia/Shanghai", timeout="30m", retries=3, params=Batch("cn"))
def make_invoices(run: Run, batch: Batch) -> str:
    for customer in range(batch.customers):
        if run.cancelled:
            return f"stopped after {customer} invoices"
        time.sleep(0.01)
        with connections[0] as database:  # keyed by the due time, so that a retry makes no second invoice
            row = (batch.region, customer, run.due_at.date().isoformat())
            database.execute("INSERT OR IGNORE INTO invoice VALUES (?, ?, ?)", row)
        run.progress(customer + 1, batch.customers)
    log.info("region %s is done", batch.region)
    return f"{batch.customers} invoices"
