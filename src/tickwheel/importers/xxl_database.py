"""Reads an XXL-JOB database. It has no version marker and is upgraded by hand, so rows are taken by their columns."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import fields, replace
from datetime import datetime
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from sqlalchemy import text

from tickwheel.errors import Invalid
from tickwheel.importers.xxl_plan import apps_of
from tickwheel.model.imports import RUNS_PER_CALL, OldGroup, OldJob, OldRevision, OldRun, OldUser
from tickwheel.model.values import clean_message, storable, to_ms
from tickwheel.model.xxl_jobs import BEAN, CRON
from tickwheel.store.sql.database import Database, Tx

T = TypeVar("T")

READ_SECONDS = 300
_NEEDED = ("xxl_job_group", "xxl_job_info")


class XxlDatabase:
    """`zone` is the one that its DATETIME columns are in."""

    def __init__(self, url: str, zone: ZoneInfo) -> None:
        url = url.strip().removeprefix("jdbc:")
        if not url.startswith(("mysql://", "mariadb://")):
            raise Invalid("write XXL-JOB's database as mysql://USER:PASSWORD@HOST:3306/xxl_job")
        self._db = Database(url)
        if jdbc := self._db.url.query.keys() & {"useUnicode", "characterEncoding", "serverTimezone", "useSSL"}:
            raise Invalid(f"{min(jdbc)} is an option of Java's driver; end the URL at the ?, and see --db-zone")
        self._zone = zone

    async def close(self) -> None:
        await self._db.close()

    @asynccontextmanager
    async def _snapshot(self) -> AsyncIterator[Tx]:
        """One consistent view, in which the server itself would refuse a write. It takes no row locks."""
        async with self._db.read(READ_SECONDS) as tx:
            await tx.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            await tx.execute(text("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"))
            yield tx

    def _value(self, value: object) -> object:
        if isinstance(value, datetime):
            return max(to_ms(value.replace(tzinfo=self._zone)), 0)
        return storable(value) if isinstance(value, str) else value

    def _records(self, kind: type[T], rows: list[Mapping[str, Any]]) -> list[T]:
        """NULL stands for the field's default, and so does a zero date, which the driver gives as text."""
        known = {each.name: each.name.endswith("time") for each in fields(kind)}  # type: ignore[arg-type]
        return [
            kind(
                **{
                    name: self._value(value)
                    for name, value in row.items()
                    if name in known and value is not None and not (known[name] and isinstance(value, str))
                }
            )
            for row in rows
        ]

    async def definitions(self, apps: Collection[str] = ()) -> dict[str, Any]:
        """The fields of `OldAdmin` that the database holds. With `apps`, the others' scripts are left out."""
        async with self._snapshot() as tx:
            query = "SELECT table_name, auto_increment FROM information_schema.tables WHERE table_schema = DATABASE()"
            found = await tx.all(text(query))
            tables = {name.lower(): name for name, _ in found}  # the first releases spelled them in capitals
            counters = {name.lower(): following or 1 for name, following in found}
            if missing := [name for name in _NEEDED if name not in tables]:
                raise Invalid(f"{self._db} has no table {missing[0]}; is it the database of XXL-JOB 2.1 or later?")

            async def read(name: str) -> list[Mapping[str, Any]]:
                return await _rows(tx, f"SELECT * FROM {tables[name]} ORDER BY id") if name in tables else []

            async def last_id(name: str) -> int:
                """MySQL 8 reports a cached counter, which may be behind the rows."""
                highest = await tx.scalar(text(f"SELECT MAX(id) FROM {tables[name]}")) if name in tables else 0
                return max(highest or 0, counters.get(name, 1) - 1)

            groups = self._records(OldGroup, [{"title": row.get("name"), **row} for row in await read("xxl_job_group")])
            jobs = self._jobs(await read("xxl_job_info"), await read("xxl_job_logglue"))
            staying = {group.id for name, app in apps_of(groups).items() if name not in apps for group in app.groups}
            return {
                "groups": groups,
                "jobs": [
                    replace(job, glue_source="", revisions=()) if apps and job.job_group in staying else job
                    for job in jobs
                ],
                "users": self._records(OldUser, await read("xxl_job_user")),
                "last_group_id": await last_id("xxl_job_group"),
                "last_job_id": await last_id("xxl_job_info"),
                "last_run_id": await last_id("xxl_job_log"),
            }

    def _jobs(self, rows: list[Mapping[str, Any]], glue: list[Mapping[str, Any]]) -> list[OldJob]:
        revisions: dict[int, list[OldRevision]] = defaultdict(list)
        for row in glue:
            revisions[row["job_id"]] += self._records(OldRevision, [{**row, "glue_type": row.get("glue_type") or ""}])
        jobs: list[Mapping[str, Any]] = []
        for row in rows:
            job = {"job_desc": row.get("name"), **row}
            if "schedule_type" not in row:
                job |= {"schedule_type": CRON, "schedule_conf": row["job_cron"]}
            if row.get("glue_type", BEAN) != BEAN:
                job["revisions"] = tuple(revisions[row["id"]])
            jobs.append(job | {"executor_route_strategy": row.get("executor_route_strategy") or ""})
        return self._records(OldJob, jobs)

    async def runs(self, group_ids: Collection[int], *, after: int, until: int) -> list[OldRun]:
        """The next page of the history, in a transaction of its own so that none stays open on a live database."""
        groups = ", ".join(str(int(each)) for each in group_ids) or "NULL"
        async with self._snapshot() as tx:
            query = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
            table = {name.lower(): name for (name,) in await tx.all(text(query))}.get("xxl_job_log")
            if table is None:
                return []
            rows = await _rows(
                tx,
                f"SELECT * FROM {table} WHERE id > {after:d} AND id <= {until:d} AND job_group + 0 IN ({groups})"
                f" ORDER BY id LIMIT {RUNS_PER_CALL}",
            )
        return [
            replace(run, trigger_msg=clean_message(run.trigger_msg), handle_msg=clean_message(run.handle_msg))
            for run in self._records(OldRun, rows)
        ]


async def _rows(tx: Tx, query: str) -> list[Mapping[str, Any]]:
    result = await tx.execute(text(query))
    names = [name.lower() for name in result.keys()]  # noqa: SIM118  (a result is no dict)
    return [dict(zip(names, row, strict=True)) for row in result]
