"""The typed client of the REST API."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, urlencode

import urllib3
from pydantic import TypeAdapter, ValidationError
from urllib3.exceptions import ConnectTimeoutError, HTTPError, LocationParseError

from tickwheel.errors import Invalid, TickwheelError, Unauthorized, Unavailable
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
from tickwheel.model.fields import NAME, describe
from tickwheel.model.jobs import JobBody, JobInfo, JobVersion
from tickwheel.model.runs import LogPage, RunInfo
from tickwheel.model.values import excerpt

T = TypeVar("T")

DEFAULT_SERVER = "http://127.0.0.1:8080"
CONNECT_TIMEOUT_SECONDS = 3
_HEADER_VALUE = re.compile(r"[!-~]*")
_NODE_IS_DOWN = (502, 503, 504)


class Client:
    """Each method is one call of the API, and raises the `tickwheel.errors` class for the answer's status.

    `server` is a URL, or several with commas. The next is tried only when that cannot repeat a write.
    """

    def __init__(self, server: str | None = None, token: str | None = None, *, timeout_seconds: float = 60) -> None:
        urls = (server or os.environ.get("TICKWHEEL_SERVER", "")).split(",")
        self._servers = [_base_url(url.strip()) for url in urls if url.strip()] or [DEFAULT_SERVER]
        self._token = (os.environ.get("TICKWHEEL_TOKEN", "") if token is None else token).strip()
        if not _HEADER_VALUE.fullmatch(self._token):
            raise Invalid("the token holds a space or a character that is not ASCII; check TICKWHEEL_TOKEN")
        timeout = urllib3.Timeout(connect=CONNECT_TIMEOUT_SECONDS, read=timeout_seconds)
        self._pool = urllib3.PoolManager(retries=False, timeout=timeout, maxsize=8)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.clear()

    def ready(self) -> bool:
        """Whether a node is up and has its database."""
        try:
            self._request("GET", "/readyz")
        except Unavailable:
            return False
        return True

    def apply(self, document: Document, *, dry_run: bool = False, prune: bool = False) -> Applied:
        query = {"dry_run": json.dumps(dry_run), "prune": json.dumps(prune)}
        return self._call(Applied, "POST", "/apply", query, _encode(Document, document), repeatable=dry_run)

    def export(self, app: str | None = None) -> dict[str, Any]:
        """A jobs file as plain data, without defaults or secrets."""
        return self._call(dict[str, Any], "GET", "/export", {"app": app})

    def apps(self) -> Iterator[AppInfo]:
        return self._items(Page[AppInfo], "/apps")

    def app(self, app: str) -> AppInfo:
        return self._call(AppInfo, "GET", _app_path(app))

    def delete_app(self, app: str) -> None:
        self._request("DELETE", f"/api/v1{_app_path(app)}")

    def new_token(self, app: str) -> str:
        """Replace the app's token. The new one cannot be read again."""
        return self._call(NewToken, "POST", f"{_app_path(app)}/token").token

    def executors(self, app: str | None = None) -> Iterator[ExecutorInfo]:
        return self._items(Page[ExecutorInfo], "/executors", app=app)

    def nodes(self) -> Iterator[NodeInfo]:
        return self._items(Page[NodeInfo], "/nodes")

    def jobs(
        self, app: str | None = None, job: str | None = None, *, state: str | None = None, limit: int | None = None
    ) -> Iterator[JobInfo]:
        return islice(self._items(Page[JobInfo], "/jobs", app=app, job=job, state=state, limit=_page(limit)), limit)

    def job(self, app: str, job: str) -> JobInfo:
        return self._call(JobInfo, "GET", _job_path(app, job))

    def put_job(self, app: str, job: str, body: JobBody) -> JobInfo:
        """Create the job, or replace its whole definition."""
        return self._call(JobInfo, "PUT", _job_path(app, job), body=_encode(JobBody, body))

    def delete_job(self, app: str, job: str) -> None:
        self._request("DELETE", f"/api/v1{_job_path(app, job)}")

    def pause(self, app: str, job: str) -> JobInfo:
        return self._call(JobInfo, "POST", f"{_job_path(app, job)}/pause")

    def resume(self, app: str, job: str) -> JobInfo:
        return self._call(JobInfo, "POST", f"{_job_path(app, job)}/resume")

    def trigger(
        self, app: str, job: str, params: str | None = None, *, idempotency_key: str | None = None
    ) -> list[RunInfo]:
        """Fire the job now. Calls with the same key make one fire."""
        key = idempotency_key or uuid.uuid4().hex
        if not _HEADER_VALUE.fullmatch(key):
            raise Invalid(f"the idempotency key {excerpt(key)} must be ASCII characters without spaces")
        body = _encode(Trigger, validate(_adapter(Trigger), {"params": params}))
        path = f"{_job_path(app, job)}/trigger"
        return self._call(Runs, "POST", path, body=body, headers={"Idempotency-Key": key}, repeatable=True).runs

    def versions(self, app: str, job: str) -> Iterator[JobVersion]:
        return self._items(Page[JobVersion], f"{_job_path(app, job)}/versions")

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
        return islice(self._items(Page[RunInfo], "/runs", app=app, job=job, state=states, limit=_page(limit)), limit)

    def run(self, run_id: int) -> RunInfo:
        return self._call(RunInfo, "GET", f"/runs/{run_id:d}")

    def log(self, run_id: int, offset: int = 0) -> LogPage:
        return self._call(LogPage, "GET", f"/runs/{run_id:d}/log", {"offset": offset})

    def kill(self, run_id: int) -> list[RunInfo]:
        """The runs that the kill reached: an XXL executor ends all that it has of the job."""
        return self._call(Runs, "POST", f"/runs/{run_id:d}/kill").runs

    def fire(self, run_id: int) -> list[RunInfo]:
        """Every shard and attempt of this run's fire. The fire is over when none of them is open."""
        return self._call(Runs, "GET", f"/runs/{run_id:d}/fire").runs

    def preview(self, preview: Preview) -> list[datetime]:
        return self._call(Times, "POST", "/schedules/preview", body=_encode(Preview, preview), repeatable=True).times

    def _items(self, kind: type[Page[T]], path: str, **query: object) -> Iterator[T]:
        while True:
            page = self._call(kind, "GET", path, query)
            yield from page.items
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def _call(
        self,
        kind: type[T],
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        body: bytes | None = None,
        *,
        headers: dict[str, str] | None = None,
        repeatable: bool = False,
    ) -> T:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        target = f"/api/v1{path}?{urlencode(given, doseq=True, errors='replace')}".removesuffix("?")
        data = self._request(method, target, body, headers, repeatable)
        try:
            return _adapter(kind).validate_json(data)
        except ValidationError as error:
            problem = describe(error.errors()[:1])
            raise TickwheelError(f"{self._servers[0]} does not answer like a Tickwheel server: {problem}") from None

    def _request(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: dict[str, str] | None = None,
        repeatable: bool = False,
    ) -> bytes:
        repeatable = repeatable or method == "GET"
        headers = {"Content-Type": "application/json", **(headers or {})}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        servers, failures = self._servers, []
        for index, server in enumerate(servers):
            try:
                response = self._pool.request(method, server + target, body=body, headers=headers, redirect=False)
            except ConnectTimeoutError as error:  # also a refusal or an unknown host: nothing was sent
                failures.append(f"cannot reach {server} ({error.__cause__ or 'timed out'})")
                continue
            except HTTPError as error:
                failures.append(f"no answer from {server} ({error.args[-1]})")
                if repeatable:
                    continue
                raise Unavailable(
                    f"{failures[-1]}; the change may have been made, so look before you repeat it"
                ) from None
            if repeatable and response.status in _NODE_IS_DOWN and server != servers[-1]:
                continue
            self._servers = servers[index:] + servers[:index]
            if response.status >= 300:
                raise self._error(server, response)
            return response.data
        raise Unavailable("; ".join(failures) + "; is the server running, and is TICKWHEEL_SERVER right?")

    def _error(self, server: str, response: urllib3.BaseHTTPResponse) -> TickwheelError:
        detail = f"{server} answered {response.status} {response.reason}"
        with suppress(ValueError, KeyError, TypeError):  # a proxy's error page is not ours
            detail = str(response.json()["detail"])
        if response.status == Unauthorized.status and not self._token:
            detail = "no token was given; set TICKWHEEL_TOKEN"
        kinds = {kind.status: kind for kind in TickwheelError.__subclasses__() if kind.__module__ == Invalid.__module__}
        return (Unavailable if response.status in _NODE_IS_DOWN else kinds.get(response.status, TickwheelError))(detail)


def _base_url(text: str) -> str:
    with suppress(LocationParseError):
        url = urllib3.util.parse_url(text)
        if url.auth:
            raise Invalid("the server's URL holds a user name or password; give a token in TICKWHEEL_TOKEN instead")
        if url.scheme in ("http", "https") and url.host and url.query is None and url.fragment is None:
            return text.rstrip("/")
    raise Invalid(f"{excerpt(text)} is not a server's URL; write TICKWHEEL_SERVER like {DEFAULT_SERVER}")


def _segment(name: str) -> str:
    # A name such as `..` would change which resource the path means, however it is quoted.
    if not NAME.fullmatch(name):
        raise Invalid(f"{excerpt(name)} is not the name of an app or a job")
    return quote(name, safe="")


def _app_path(app: str) -> str:
    return f"/apps/{_segment(app)}"


def _job_path(app: str, job: str) -> str:
    return f"{_app_path(app)}/jobs/{_segment(job)}"


def _page(limit: int | None) -> int:
    return min(limit or MAX_PAGE, MAX_PAGE)


_cached_adapter = cache(TypeAdapter)


def _adapter(kind: type[T]) -> TypeAdapter[T]:
    return cast(TypeAdapter[T], _cached_adapter(cast(Any, kind)))


def _encode(kind: type[T], value: T) -> bytes:
    return _adapter(kind).dump_json(value, exclude_defaults=True)
