"""The workflow around a job, and the runs of one of its fires."""

from collections import Counter, defaultdict
from dataclasses import replace

from tickwheel.model.documents import Step
from tickwheel.model.jobs import stored_field
from tickwheel.model.runs import SCHEDULED_ROOT, counting_runs, key_stored_by_0_1_0
from tickwheel.service.callers import Caller, Right
from tickwheel.service.definitions import graph
from tickwheel.service.runs.history import run_infos
from tickwheel.store.definitions.apps import read_apps
from tickwheel.store.definitions.jobs import JobRow
from tickwheel.store.runs import history, shards
from tickwheel.store.runs.history import NamedRun
from tickwheel.store.runs.ledger import inputs_of
from tickwheel.store.sql.database import Tx

ITEMS_SHOWN = 100


async def steps(tx: Tx, caller: Caller, around: graph.Key | None) -> list[Step]:
    """Parents first, and only what the caller may see. Around no job, every one that has a parent or a child."""
    return _steps(caller, *await _linked(tx, around))


async def fires(tx: Tx, caller: Caller, named: NamedRun) -> tuple[list[Step], list[list[NamedRun]]]:
    """The steps of this run's workflow with their runs in it, and those runs fire by fire."""
    parents, rows, app_names = await _linked(tx, (named.run.app_id, named.job))
    fan_outs = {row.id for row in rows.values() if stored_field(row.spec, "for_each")}
    runs = await history.workflow(tx, {row.id for row in rows.values()} - fan_outs, named.run.due_at, None)
    runs += await history.workflow(tx, fan_outs, named.run.due_at, None, ITEMS_SHOWN)
    if named.run.job_id in {row.id for row in rows.values()}:  # or else its job has been deleted
        runs = runs or [named]  # a pending timer has no row
    keys = _keys_with(named, runs, parents)
    by_fire = defaultdict(list)
    for each in runs:
        if _key_of(each) in keys and caller.may(Right.VIEW, each.run.app_id):
            by_fire[each.app, each.job, each.run.fire_key].append(each)
    found = {(step.app, step.job): step for step in _steps(caller, parents, rows, app_names)}
    for info in await run_infos(tx, caller, [each for fire in by_fire.values() for each in fire]):
        found[info.app, info.job].runs.append(info)
    for (app, job, _), fire in by_fire.items():
        if inputs_of(last := counting_runs(each.run for each in fire)[-1]).items_from is not None:
            counts = Counter(found[app, job].counts) + Counter(await shards.counts(tx, last))
            found[app, job] = replace(found[app, job], counts=dict(counts))
    return list(found.values()), list(by_fire.values())


def _key_of(named: NamedRun) -> int:
    return named.run.fire_key or SCHEDULED_ROOT


def _keys_with(named: NamedRun, runs: list[NamedRun], parents: dict[graph.Key, list[graph.Key]]) -> set[int]:
    """The fires of a workflow share a key, except that each of a child with `each` begins a new one."""
    of_job = defaultdict(set)
    links = [(_key_of(named),) * 2]
    for each in runs:
        of_job[each.run.app_id, each.job].add((_key_of(each), f"{each.app}/{each.job}"))
        if parent_key := inputs_of(each.run).parent_key:
            links.append((parent_key, _key_of(each)))
    for child, fires_of_child in of_job.items():
        own = {key for key, _ in fires_of_child}
        before = (fire for parent in parents.get(child, ()) for fire in of_job.get(parent, ()))
        links += [(key, after) for key, title in before if (after := key_stored_by_0_1_0(key, title)) in own]
    return set(graph.groups(links)[_key_of(named)])


async def _linked(
    tx: Tx, around: graph.Key | None
) -> tuple[dict[graph.Key, list[graph.Key]], dict[graph.Key, JobRow], dict[int, str]]:
    """Every job's parents, the linked jobs with parents first, and the apps' names."""
    parents = await graph.stored_parents(tx)
    keys = graph.connected(parents, list(parents) if around is None else [around])
    rows = await graph.rows_of(tx, keys)
    app_names = {app.id: app.name for app in await read_apps(tx)}
    return parents, {key: rows[key] for key in keys if key in rows}, app_names


def _steps(
    caller: Caller, parents: dict[graph.Key, list[graph.Key]], rows: dict[graph.Key, JobRow], app_names: dict[int, str]
) -> list[Step]:
    return graph.steps([key for key in rows if caller.may(Right.VIEW, key[0])], parents, app_names)
