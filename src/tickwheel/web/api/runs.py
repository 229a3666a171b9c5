"""Runs."""

from typing import Annotated

from fastapi import APIRouter, Query

from tickwheel.model.documents import Backfilling, Page, Runs, Step
from tickwheel.model.runs import LogPage, RunInfo, State
from tickwheel.web.api.common import Caller, Limit, Services

router = APIRouter(tags=["runs"])


@router.get("/runs")
async def list_runs(
    services: Services,
    caller: Caller,
    app: str | None = None,
    job: str | None = None,
    state: Annotated[list[State] | None, Query()] = None,
    limit: Limit = 100,
    cursor: str | None = None,
) -> Page[RunInfo]:
    """Newest first, beginning with the runs that are planned for the next seconds."""
    return await services.runs.page(caller, app=app, job=job, states=state or (), limit=limit, cursor=cursor)


@router.get("/runs/{run_id}")
async def get_run(services: Services, caller: Caller, run_id: int) -> RunInfo:
    return await services.runs.get(caller, run_id)


@router.get("/runs/{run_id}/fire")
async def get_fire(services: Services, caller: Caller, run_id: int) -> Runs:
    """Every shard and attempt of the run's fire. The fire is over when all of them have ended."""
    return Runs(await services.runs.fire(caller, run_id))


@router.get("/runs/{run_id}/log")
async def get_log(
    services: Services, caller: Caller, run_id: int, offset: Annotated[int, Query(ge=0, le=2**62)] = 0
) -> LogPage:
    return await services.runs.log(caller, run_id, offset)


@router.post("/runs/{run_id}/kill")
async def kill_run(services: Services, caller: Caller, run_id: int) -> Runs:
    """Answers once the kill is stored and on its way. An XXL executor also ends its other runs of the same job."""
    return Runs(await services.runs.kill(caller, run_id))


@router.post("/runs/{run_id}/rerun")
async def rerun(services: Services, caller: Caller, run_id: int) -> Runs:
    """One more attempt at this run's shard alone, with the same due time."""
    return Runs(await services.fires.rerun(caller, run_id))


@router.post("/runs/{run_id}/resume")
async def resume_workflow(services: Services, caller: Caller, run_id: int) -> Runs:
    """Run again what failed in this run's workflow. The steps after it follow."""
    return Runs(await services.fires.resume(caller, run_id))


@router.post("/runs/{run_id}/backfill")
async def backfill_missed(services: Services, caller: Caller, run_id: int) -> Backfilling:
    """Run the due times that a `missed` record stands for."""
    return Backfilling(await services.fires.backfill_missed(caller, run_id))


@router.get("/runs/{run_id}/workflow")
async def get_run_workflow(services: Services, caller: Caller, run_id: int) -> Page[Step]:
    return Page(await services.fires.workflow_of_run(caller, run_id))
