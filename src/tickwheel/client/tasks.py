"""The calls behind a decorated function's `trigger`, `cancel` and `result`. They outlast a failover or a restart."""

import math
import secrets
import time
from functools import partial

import msgspec

from tickwheel.client.connection import Connection, job_path, timer_path
from tickwheel.client.merging import Merger
from tickwheel.errors import Conflict, Invalid, NotFound, Unavailable
from tickwheel.model.documents import MAX_PAGE, Page
from tickwheel.model.tasks import MAX_BATCH, FireStatus, RootParams, RunIds, ShardResult

KEEP_TRYING_SECONDS = 6
LONGEST_WAIT_SECONDS = 25
"""Of one request. Proxies often give up after 30 s or 60 s."""

_decode_ids = msgspec.json.Decoder(RunIds).decode
_decode_status = msgspec.json.Decoder(FireStatus).decode
_decode_page = msgspec.json.Decoder(Page[ShardResult]).decode


class TaskCalls(Connection):
    def __init__(self, server: str, token: str, app: str) -> None:
        super().__init__(server, token, timeout_seconds=LONGEST_WAIT_SECONDS + 10)
        self._app = app
        self._mergers: dict[str, Merger] = {}

    def merger(self, job: str) -> Merger:
        return self._mergers.get(job) or self._mergers.setdefault(job, Merger(partial(self.trigger, job)))

    def trigger(self, job: str, triggers: list[bytes], key: str | None = None) -> list[int]:
        """Each trigger is a JSON object."""
        if len(triggers) > MAX_BATCH:
            raise Invalid(
                f"{len(triggers):,} triggers are more than the limit of {MAX_BATCH:,} at once; send them in parts"
            )
        body = b'{"triggers":[%b]}' % b",".join(triggers)
        try:
            return _decode_ids(self._keep_trying("POST", f"{job_path(self._app, job)}/triggers", body, key)).ids
        except NotFound as error:
            raise NotFound(f"{error}. A job in code is there once an executor with that code has connected") from None

    def move(self, job: str, trigger: bytes) -> bool:
        return self._change_timer(job, "POST", f"{job_path(self._app, job)}/trigger?only_move=true", trigger)

    def cancel(self, job: str, timer: str) -> bool:
        return self._change_timer(job, "DELETE", timer_path(self._app, job, timer))

    def _change_timer(self, job: str, method: str, path: str, body: bytes | None = None) -> bool:
        try:
            self._keep_trying(method, path, body)
        except NotFound:
            self._keep_trying("GET", job_path(self._app, job))  # a wrong name must not pass for a call that came late
            return False
        return True

    def wait(self, run_id: int, seconds: float | None) -> FireStatus:
        """Until the fire has ended, or for so long, also through an outage."""
        give_up_at = time.monotonic() + (math.inf if seconds is None else seconds)
        while True:
            wait = max(min(give_up_at - time.monotonic(), LONGEST_WAIT_SECONDS), 0)
            try:
                status = _decode_status(self._keep_trying("GET", f"/runs/{run_id:d}/result?wait={wait:.3f}"))
            except Unavailable:
                if time.monotonic() >= give_up_at:
                    raise
                continue
            if status.ended or time.monotonic() >= give_up_at:
                return status

    def results(self, run_id: int, job: str | None, cursor: str | None) -> tuple[list[ShardResult], str | None]:
        query = self.query_text({"job": job, "cursor": cursor, "limit": MAX_PAGE})
        page = _decode_page(self._keep_trying("GET", f"/runs/{run_id:d}/results{query}"))
        return page.items, page.next_cursor

    def root_params(self, run_id: int) -> str:
        return msgspec.json.decode(self._keep_trying("GET", f"/runs/{run_id:d}/root-params"), type=RootParams).params

    def _keep_trying(self, method: str, path: str, body: bytes | None = None, key: str | None = None) -> bytes:
        """Every try has the same key, so one whose answer was lost is not done again."""
        headers = {} if method == "GET" else self.key_header(key or secrets.token_hex(16))
        give_up_at, pause = None, 0.02
        while True:
            try:
                return self._send(method, f"/api/v1{path}", body, headers, repeatable=True)
            except Unavailable:
                give_up_at = give_up_at or time.monotonic() + KEEP_TRYING_SECONDS
                if time.monotonic() >= give_up_at:
                    raise
            except Conflict as error:
                if give_up_at is not None:
                    raise Unavailable(
                        f"an earlier try may have been stored, and its repeat was refused: {error}"
                    ) from None
                raise
            time.sleep(pause := min(pause * 2, 0.5))
