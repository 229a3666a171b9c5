"""The calls of the REST API, by name."""

import json
import uuid
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from types import NoneType
from typing import Any

from pydantic import TypeAdapter

from tickwheel.client.connection import HEADER_VALUE, Connection, app_path, job_path
from tickwheel.errors import Invalid, Unavailable
from tickwheel.model.apps import AppInfo, ExecutorInfo, NodeInfo
from tickwheel.model.documents import (
    MAX_PAGE,
    Applied,
    Document,
    NewToken,
    Page,
    Preview,
    Runs,
    Times,
    Trigger,
    validate,
)
from tickwheel.model.jobs import JobBody, JobInfo, JobVersion
from tickwheel.model.runs import LogPage, RunInfo
from tickwheel.model.values import excerpt


class Client(Connection):
    """Each method is one call of the API."""

    def ready(self) -> bool:
        """Whether a node is up and has its database."""
        try:
            self._send("GET", "/readyz")
        except Unavailable:
            return False
        return True

    def apply(self, document: Document, *, dry_run: bool = False, prune: bool = False) -> Applied:
        query = {"dry_run": json.dumps(dry_run), "prune": json.dumps(prune)}
        return self.request(Applied, "POST", "/apply", query, document, repeatable=dry_run)

    def export(self, app: str | None = None) -> dict[str, Any]:
        """A jobs file as plain data, without defaults or secrets."""
        return self.request(dict[str, Any], "GET", "/export", {"app": app})

    def apps(self) -> Iterator[AppInfo]:
        return self.items(Page[AppInfo], "/apps")

    def app(self, app: str) -> AppInfo:
        return self.request(AppInfo, "GET", app_path(app))

    def delete_app(self, app: str) -> None:
        self.request(NoneType, "DELETE", app_path(app))

    def new_token(self, app: str) -> str:
        """Replace the app's token. The new one cannot be read again."""
        return self.request(NewToken, "POST", f"{app_path(app)}/token").token

    def executors(self, app: str | None = None) -> Iterator[ExecutorInfo]:
        return self.items(Page[ExecutorInfo], "/executors", app=app)

    def nodes(self) -> Iterator[NodeInfo]:
        return self.items(Page[NodeInfo], "/nodes")

    def jobs(
        self, app: str | None = None, job: str | None = None, *, state: str | None = None, limit: int | None = None
    ) -> Iterator[JobInfo]:
        return islice(self.items(Page[JobInfo], "/jobs", app=app, job=job, state=state, limit=_page(limit)), limit)

    def job(self, app: str, job: str) -> JobInfo:
        return self.request(JobInfo, "GET", job_path(app, job))

    def put_job(self, app: str, job: str, body: JobBody) -> JobInfo:
        """Create the job, or replace its whole definition."""
        return self.request(JobInfo, "PUT", job_path(app, job), body=body)

    def delete_job(self, app: str, job: str) -> None:
        self.request(NoneType, "DELETE", job_path(app, job))

    def pause(self, app: str, job: str) -> JobInfo:
        return self.request(JobInfo, "POST", f"{job_path(app, job)}/pause")

    def resume(self, app: str, job: str) -> JobInfo:
        return self.request(JobInfo, "POST", f"{job_path(app, job)}/resume")

    def trigger(
        self, app: str, job: str, params: str | None = None, *, idempotency_key: str | None = None
    ) -> list[RunInfo]:
        """Fire the job now. Calls with the same key make one fire."""
        key = idempotency_key or uuid.uuid4().hex
        if not HEADER_VALUE.fullmatch(key):
            raise Invalid(f"the idempotency key {excerpt(key)} must be ASCII characters without spaces")
        body = validate(TypeAdapter(Trigger), {"params": params})
        path = f"{job_path(app, job)}/trigger"
        return self.request(Runs, "POST", path, body=body, headers={"Idempotency-Key": key}, repeatable=True).runs

    def versions(self, app: str, job: str) -> Iterator[JobVersion]:
        return self.items(Page[JobVersion], f"{job_path(app, job)}/versions")

    def runs(
        self,
        app: str | None = None,
        job: str | None = None,
        *,
        state: str | Iterable[str] = (),
        limit: int | None = None,
    ) -> Iterator[RunInfo]:
        """Newest first. `state` is one state or several."""
        states = [state] if isinstance(state, str) else list(state)
        return islice(self.items(Page[RunInfo], "/runs", app=app, job=job, state=states, limit=_page(limit)), limit)

    def run(self, run_id: int) -> RunInfo:
        return self.request(RunInfo, "GET", f"/runs/{run_id:d}")

    def log(self, run_id: int, offset: int = 0) -> LogPage:
        return self.request(LogPage, "GET", f"/runs/{run_id:d}/log", {"offset": offset})

    def kill(self, run_id: int) -> list[RunInfo]:
        """The runs that the kill reached: an XXL executor ends all that it has of the job."""
        return self.request(Runs, "POST", f"/runs/{run_id:d}/kill").runs

    def fire(self, run_id: int) -> list[RunInfo]:
        """Every shard and attempt of this run's fire. The fire is over when none of them is open."""
        return self.request(Runs, "GET", f"/runs/{run_id:d}/fire").runs

    def preview(self, preview: Preview) -> list[datetime]:
        return self.request(Times, "POST", "/schedules/preview", body=preview, repeatable=True).times


def _page(limit: int | None) -> int:
    return min(limit or MAX_PAGE, MAX_PAGE)
