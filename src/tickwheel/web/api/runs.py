"""Runs."""

from typing import Annotated

from fastapi import APIRouter, Query

from tickwheel.model.documents import Backfilling, Page, Runs, Step
from tickwheel.model.runs import LogPage, RunInfo, State
from tickwheel.web.api.common import Do, Limit, Who

router = APIRouter(tags=["runs"])


@router.get("/runs")
async def list_runs(
    do: Do,
    who: Who,
    app: str | None = None,
    job: str | None = None,
    state: Annotated[list[State] | None, Query()] = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[RunInfo]:
    """Newest first, beginning with the runs that are planned for the next seconds."""
    return await do.runs.page(who, app=app, job=job, states=state or (), limit=limit, cursor=cursor)


@router.get("/runs/{run_id}")
async def get_run(do: Do, who: Who, run_id: int) -> RunInfo:
    return await do.runs.get(who, run_id)


@router.get("/runs/{run_id}/fire")
async def get_fire(do: Do, who: Who, run_id: int) -> Runs:
    """Every shard and attempt of the run's fire. The fire is over when all of them have ended."""
    return Runs(await do.runs.fire(who, run_id))


@router.get("/runs/{run_id}/log")
async def get_log(do: Do, who: Who, run_id: int, offset: Annotated[int, Query(ge=0, le=2**62)] = 0) -> LogPage:
    return await do.runs.log(who, run_id, offset)


@router.post("/runs/{run_id}/kill")
async def kill_run(do: Do, who: Who, run_id: int) -> Runs:
    """Answers once the kill is stored and on its way. An XXL executor also ends its other runs of the same job."""
    return Runs(await do.runs.kill(who, run_id))


@router.post("/runs/{run_id}/rerun")
async def rerun(do: Do, who: Who, run_id: int) -> Runs:
    """One more attempt at this run's shard alone, with the same due time."""
    return Runs(await do.fires.rerun(who, run_id))


@router.post("/runs/{run_id}/resume")
async def resume_workflow(do: Do, who: Who, run_id: int) -> Runs:
    """Run again what failed in this run's workflow. The steps after it follow."""
    return Runs(await do.fires.resume(who, run_id))


@router.post("/runs/{run_id}/backfill")
async def backfill_missed(do: Do, who: Who, run_id: int) -> Backfilling:
    """Run the due times that a `missed` record stands for."""
    return Backfilling(await do.fires.backfill_missed(who, run_id))


@router.get("/runs/{run_id}/workflow")
async def get_run_workflow(do: Do, who: Who, run_id: int) -> Page[Step]:
    return Page(await do.fires.workflow_of_run(who, run_id))
