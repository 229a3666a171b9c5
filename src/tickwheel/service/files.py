"""Jobs as files: apply and export."""

import asyncio
from collections import defaultdict
from dataclasses import fields
from typing import Any

from tickwheel.errors import Invalid
from tickwheel.model.apps import APP_SPEC, AppEntry, AppSpec
from tickwheel.model.documents import Applied, Change, Document
from tickwheel.model.jobs import SPEC, JobEntry, Source, load_spec
from tickwheel.service.access import Caller, digest
from tickwheel.service.edits import Edit, Edits
from tickwheel.service.lookup import app_filter
from tickwheel.store import definitions
from tickwheel.store.database import Tx, chunks
from tickwheel.store.definitions import AppRow, JobRow, TokenRow

JOBS_A_TURN = 200
"""After so many the event loop gets a turn, so that a large file delays no run."""


class Files:
    def __init__(self, edits: Edits) -> None:
        self.edits = edits
        self.db = edits.context.db

    async def apply(self, caller: Caller, document: Document, *, dry_run: bool = False, prune: bool = False) -> Applied:
        apps, jobs = document.apps or [], document.jobs or []
        if apps or prune:
            caller.need_admin("change apps or prune")
        _refuse_repeats("apps", [app.name for app in apps])
        _refuse_repeats("jobs", [f"{job.app}/{job.name}" for job in jobs])
        by_app: dict[str, list[JobEntry]] = defaultdict(list, {app.name: [] for app in apps})
        for job in jobs:
            by_app[job.app].append(job)

        async def compare(tx: Tx, edit: Edit) -> None:
            known = {app.name: app for app in await definitions.apps(tx)}
            await _compare_apps(tx, edit, apps, known)
            for name, entries in by_app.items():
                app = known.get(name)
                caller.need_app(app and app.id, name)
                if app is None:
                    index = jobs.index(entries[0])
                    raise Invalid(f"jobs[{index}].app: there is no app {name!r}; add it under `apps`")
                await _compare_jobs(tx, edit, caller, app, entries, prune=prune)

        edit = await self.edits.make(compare, dry_run=dry_run)
        return Applied(changes=edit.changes, unchanged=edit.unchanged, dry_run=dry_run)

    async def export(self, caller: Caller, app_name: str | None = None) -> dict[str, list[dict[str, Any]]]:
        caller.need_admin("export")
        async with self.db.read(seconds=120) as tx:
            app_id = await app_filter(tx, caller, app_name)
            apps = sorted(await definitions.apps(tx, None if app_id is None else [app_id]), key=lambda app: app.name)
            rows = [(app.name, job) for app in apps for job in await definitions.jobs_of(tx, app.id)]
        jobs = []
        for part in chunks(sorted(rows, key=lambda row: (row[0], row[1].name)), JOBS_A_TURN):
            jobs += [_exported_job(name, job) for name, job in part]
            await asyncio.sleep(0)
        return {"apps": [_exported_app(app) for app in apps], "jobs": jobs}


def _refuse_repeats(section: str, names: list[str]) -> None:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        if first.setdefault(name, index) != index:
            raise Invalid(f"{section}[{index}].name: {name!r} is also {section}[{first[name]}]; rename or remove one")


async def _compare_apps(tx: Tx, edit: Edit, entries: list[AppEntry], known: dict[str, AppRow]) -> None:
    """Also brings `known` to what it will be."""
    owners = {token.digest: token.app_id for token in await definitions.tokens(tx)} if entries else {}
    for index, entry in enumerate(entries):
        old = known.get(entry.name)
        new = known[entry.name] = AppRow(
            old.id if old else -1 - index,
            entry.name,
            APP_SPEC.dump_json(entry).decode(),
            entry.xxl_token or (old.xxl_token if old else None),
        )
        was = APP_SPEC.validate_json(old.spec) if old else AppSpec()
        differing = [each.name for each in fields(AppSpec) if getattr(was, each.name) != getattr(entry, each.name)]
        differing += ["xxl_token"] if old and new.xxl_token != old.xxl_token else []
        if old is None or differing:
            edit.apps.append(new)
        if entry.token is not None and owners.get(hashed := digest(entry.token), 0) != new.id:
            if hashed in owners:
                raise Invalid(f"apps[{index}].token: another app or the administrator has this token; give it its own")
            owners[hashed] = new.id
            edit.tokens.append(TokenRow(hashed, new.id, edit.now))
            differing.append("token")
        if old is None:
            edit.changes.append(Change(kind="app", name=entry.name, action="create"))
        elif differing:
            edit.changes.append(Change(kind="app", name=entry.name, action="update", fields=tuple(differing)))
        else:
            edit.unchanged += 1


async def _compare_jobs(
    tx: Tx, edit: Edit, caller: Caller, app: AppRow, entries: list[JobEntry], *, prune: bool
) -> None:
    for part in chunks(entries, JOBS_A_TURN * 5):
        names = [entry.name for entry in part] if app.id > 0 else []
        stored = {job.name: job for job in await definitions.jobs_named(tx, app.id, names)}
        for entry in part:
            edit.define_job_for(caller, app, entry.name, stored.get(entry.name), entry, Source.FILE)
        await asyncio.sleep(0)
    if prune and app.id > 0:
        listed = {entry.name for entry in entries}
        for job in await definitions.jobs_of(tx, app.id, Source.FILE):
            if job.name not in listed:
                edit.delete_job(app.name, job)


def _exported_app(app: AppRow) -> dict[str, Any]:
    spec = APP_SPEC.validate_json(app.spec)
    return {"name": app.name, **APP_SPEC.dump_python(spec, mode="json", exclude_defaults=True)}


def _exported_job(app_name: str, job: JobRow) -> dict[str, Any]:
    spec = SPEC.dump_python(load_spec(job.spec), mode="json", exclude_defaults=True)
    return {"app": app_name, "name": job.name, **spec, **({} if job.paused_at is None else {"paused": True})}
