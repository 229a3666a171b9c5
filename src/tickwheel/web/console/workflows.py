"""Jobs that depend on each other, as graphs."""

from typing import Annotated

from fastapi import Query, Response

from tickwheel.model.documents import Step
from tickwheel.web.console.jobs import JOB, job_page
from tickwheel.web.console.visits import User, Visit, new_router

WORKFLOWS_A_PAGE = 10

router = new_router()


def _apart(steps: list[Step]) -> list[list[Step]]:
    """The groups of steps that are linked, each with its parents first."""
    heads = {f"{step.app}/{step.job}": f"{step.app}/{step.job}" for step in steps}

    def head(title: str) -> str:
        while heads[title] != title:
            heads[title] = heads[heads[title]]
            title = heads[title]
        return title

    for step in steps:
        for parent in step.parents:
            heads[head(f"{step.app}/{step.job}")] = head(parent)
    groups: dict[str, list[Step]] = {}
    for step in steps:
        groups.setdefault(head(f"{step.app}/{step.job}"), []).append(step)
    return sorted(groups.values(), key=lambda group: (group[0].app, group[0].job))


async def _latest_fire(v: Visit, steps: list[Step]) -> tuple[int | None, list[Step]]:
    """A run of the workflow's latest fire, and the steps with their runs in it."""
    latest = (await v.overview.latest(v.who, [(step.app, step.job) for step in steps])).values()
    if not latest:
        return None, steps
    run_id = max(latest, key=lambda run: (run.due_at, -run.id)).id
    return run_id, await v.do.fires.workflow_of_run(v.who, run_id)


@router.get("/workflows")
async def list_workflows(v: User, cursor: Annotated[int, Query(ge=0)] = 0) -> Response:
    groups, end = _apart(await v.do.fires.workflows(v.who)), cursor + WORKFLOWS_A_PAGE
    shown = groups[cursor:end]
    latest = await v.overview.latest(v.who, [(step.app, step.job) for group in shown for step in group])
    return await v.page("workflows.html", workflows=shown, latest=latest, cursor=end if end < len(groups) else None)


@router.get(JOB + "/workflow")
async def show_workflow(v: User, app: str, job: str) -> Response:
    found, steps = await v.do.jobs.get(v.who, app, job), await v.do.fires.workflows(v.who, app, job)
    run_id, steps = await _latest_fire(v, steps) if len(steps) > 1 else (None, [])
    return await job_page(v, "job_workflow.html", found, steps=steps, run_id=run_id)
