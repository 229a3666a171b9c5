"""Runs: the list, one run with its log, and what operators do to it."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import TypeAdapter

from tickwheel.model.apps import LinkKind, link_of
from tickwheel.model.documents import validate
from tickwheel.model.runs import OPEN, State
from tickwheel.model.values import to_ms
from tickwheel.service.callers import Right
from tickwheel.web.console.visits import PAGE_SIZE, User, new_router

TROUBLE = frozenset({State.FAILED, State.TIMED_OUT, State.LOST, State.MISSED})
GROUPS = {None: frozenset(State) - {State.SCHEDULED}, "trouble": TROUBLE, "open": OPEN - {State.SCHEDULED}}
MAX_SIBLINGS = 100

router = new_router()
_FILTER = TypeAdapter(dict[str, State])


@router.get("/runs")
async def list_runs(v: User) -> Response:
    chosen = v.filter("state")
    states = GROUPS.get(chosen) or set(validate(_FILTER, {"state": chosen}).values())
    job, cursor = v.filter("job"), v.filter("cursor")
    if job and not cursor and (until := v.instant("until")):  # one job's runs are listed by due time
        cursor = f"{max(to_ms(until), 0) + 1000}_0"
    page = await v.services.runs.page(
        v.caller, app=v.filter("app"), job=job, states=states, limit=PAGE_SIZE, cursor=cursor
    )
    return await v.page("runs.html", page=page, apps=await v.overview.app_ids(v.caller))


@router.get("/runs/{run_id}")
async def show_run(v: User, run_id: int) -> Response:
    run, fire = await v.services.runs.get(v.caller, run_id), await v.services.runs.fire(v.caller, run_id)
    routing = await v.overview.routing(v.caller, run_id)
    steps = await v.services.fires.workflow_of_run(v.caller, run_id) if routing.in_workflow else []
    runs = [run, *fire, *(each for step in steps for each in step.runs)]
    return await v.page(
        "run.html",
        run=run,
        fire=fire if len(fire) <= MAX_SIBLINGS else sorted(fire, key=lambda each: each.state is State.SUCCEEDED),
        most=MAX_SIBLINGS,
        routing=routing,
        steps=steps if len(steps) > 1 else [],
        going=any(each.state in OPEN for each in runs),
        resumable=any(each.state in TROUBLE | {State.KILLED} for each in runs),
        on_xxl=bool(run.executor) and link_of(run.executor or "") is LinkKind.XXL,
        may_operate=run.app in await v.overview.app_ids(v.caller, Right.OPERATE),
    )


@router.get("/runs/{run_id}/log")
async def read_log(v: User, run_id: int, offset: Annotated[int, Query(ge=0, le=2**62)] = 0) -> Response:
    page = await v.services.runs.log(v.caller, run_id, offset)
    return JSONResponse({"text": page.text, "offset": page.next_offset, "finished": page.finished})


@router.get("/runs/{run_id}/log.txt")
async def download_log(v: User, run_id: int) -> Response:
    first = await v.services.runs.log(v.caller, run_id)

    async def pages() -> AsyncIterator[str]:
        page = first
        while page.text:
            yield page.text
            page = await v.services.runs.log(v.caller, run_id, page.next_offset)

    headers = {"Content-Disposition": f'attachment; filename="run-{run_id}.log"'}
    return StreamingResponse(pages(), media_type="text/plain", headers=headers)


@router.post("/runs/{run_id}/kill")
async def kill(v: User, run_id: int) -> Response:
    _, *others = await v.services.runs.kill(v.caller, run_id)
    if others:
        notice = v.gettext("The kill is on its way. Other runs of the job that it also ends: %(count)s.")
        return v.done(notice % {"count": len(others)})
    return v.done(v.gettext("The kill is on its way."))


@router.post("/runs/{run_id}/rerun")
async def rerun(v: User, run_id: int) -> Response:
    runs = await v.services.fires.rerun(v.caller, run_id)
    return v.done(go=f"runs/{runs[0].id}" if runs else None)


@router.post("/runs/{run_id}/resume")
async def resume_workflow(v: User, run_id: int) -> Response:
    await v.services.fires.resume(v.caller, run_id)
    return v.done(v.gettext("The steps that failed are running again."))


@router.post("/runs/{run_id}/backfill")
async def backfill_missed(v: User, run_id: int) -> Response:
    count = await v.services.fires.backfill_missed(v.caller, run_id)
    return v.done(v.gettext("Fires to be backfilled: %(count)s.") % {"count": count})
