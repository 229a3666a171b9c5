"""Keeps the local server's jobs in step with the code that is being edited."""

import re

from tickwheel.client import Client
from tickwheel.errors import Invalid
from tickwheel.model.documents import DOCUMENT, validate
from tickwheel.model.jobs import JobInfo, Source
from tickwheel.model.names import MAX_NAME_CHARS, marks_in, normal_name

TAG = "tickwheel-dev"
"""Marks the jobs that `dev` made, which are the only ones that it changes, apart from those of the code."""


def check_every(every: str | None) -> None:
    try:
        validate(DOCUMENT, {"jobs": [_job("app", "job", "handler", every)]})
    except Invalid as error:
        raise Invalid(f"--every: {str(error).removeprefix('jobs[0].every: ')}") from None


def prepare_jobs(
    client: Client, app: str, handlers: list[str], declared: dict[str, str], every: str | None
) -> list[str]:
    """Give a job to each handler that declares none, and return the names of the program's jobs.

    `declared` has each job of the code, with its handler. The executor saves those itself when it connects.
    """
    declared = {normal_name(name): handler for name, handler in declared.items()}
    stored = list(client.jobs(app))
    ours = {job.name: job for job in stored if TAG in job.tags or job.source == Source.CODE}
    taken = {job.name for job in stored} - ours.keys() | declared.keys()
    plain = {_job_name(handler): handler for handler in handlers if handler not in declared.values()}

    # The server retires a declared job when it sees a new version of its program: one with a job or handler in common.
    server_retires = any(job.name in declared or job.handler in handlers for job in ours.values())
    served = {name for each in client.executors(app) if each.online for name in each.handlers or ()}

    def is_left_over(job: JobInfo) -> bool:
        if job.name in declared or job.name in plain or job.handler in served:
            return False
        return job.source != Source.CODE or not server_retires

    if left_over := [job.name for job in ours.values() if is_left_over(job)]:
        client.change_jobs(app, "delete", left_over)
    if jobs := [_job(app, name, handler, every) for name, handler in plain.items() if name not in taken]:
        client.apply(validate(DOCUMENT, {"jobs": jobs}))
    return sorted({*plain, *declared})


def _job(app: str, name: str, handler: str, every: str | None) -> dict[str, object]:
    return {"app": app, "name": name, "handler": handler, "every": every, "tags": [TAG]}


def _job_name(handler: str) -> str:
    name = normal_name(handler)
    return re.sub(rf"^\W|[^\w{marks_in(name)}.:@-]", "_", name)[:MAX_NAME_CHARS]
