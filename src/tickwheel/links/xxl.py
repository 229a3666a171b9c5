"""The lane to one XXL executor: bounded senders behind a circuit breaker."""

import asyncio
import logging
import math
import re
from contextlib import suppress
from typing import Any

from tickwheel.engine.core import Engine
from tickwheel.engine.state import ENDED, LANE, SENDING, Job, Peer, Run
from tickwheel.engine.tasks import Tasks
from tickwheel.errors import Unavailable
from tickwheel.links.xxl_calls import SUCCESS, NeverLeft, NoAnswer, Reply, XxlCalls, headers_for
from tickwheel.model.jobs import Language, Overlap
from tickwheel.model.runs import Reason, State
from tickwheel.model.values import clean_message

log = logging.getLogger(__name__)

SENDERS = 64
SILENCES_TO_TRIP = 3
KILLED_CALLBACK_MS = 2000
"""After a confirmed kill, how long a result that was already on its way may take."""

_GLUE = {
    Language.SHELL: "GLUE_SHELL",
    Language.PYTHON: "GLUE_PYTHON",
    Language.NODE: "GLUE_NODEJS",
    Language.PYTHON2: "GLUE_PYTHON2",
    Language.GROOVY: "GLUE_GROOVY",
    Language.PHP: "GLUE_PHP",
    Language.POWERSHELL: "GLUE_POWERSHELL",
}
_SERIAL = "SERIAL_EXECUTION"
_STRATEGIES = {Overlap.SKIP: "DISCARD_LATER", Overlap.REPLACE: "COVER_EARLY"}
_BUSY = re.compile("block strategy|discard|already executing|tasks running", re.IGNORECASE)


def run_body(run: Run) -> dict[str, Any]:
    """Exactly these twelve fields and no nulls: some executors fail on anything else."""
    fire = run.fire
    job = fire.job
    plan = job.plan
    spec, script = plan.spec, plan.spec.script
    return {
        "jobId": job.id,
        "executorHandler": spec.handler or "",
        "executorParams": spec.params if fire.params is None else fire.params,
        "executorBlockStrategy": _STRATEGIES.get(spec.overlap, _SERIAL) if plan.per_executor else _SERIAL,
        "executorTimeout": math.ceil(plan.timeout / 1000),
        "logId": run.id,
        "logDateTime": fire.due,  # reading the log needs the same value, and this one is stored before any send
        "glueType": _GLUE[script.language] if script else "BEAN",
        "glueSource": script.source if script else "",
        "glueUpdatetime": job.script_updated_at,
        "broadcastIndex": run.shard,
        "broadcastTotal": run.total,
    }


class XxlChannel:
    def __init__(self, engine: Engine, peer: Peer, calls: XxlCalls) -> None:
        self.engine = engine
        self.peer = peer
        self._calls = calls
        self._tasks = Tasks()
        self._senders = 0
        self._silences = 0
        self._run_path: str | None = None
        self._headers: tuple[str | None, dict[str, str]] | None = None

    async def _call(self, name: str, body: object) -> Reply:
        app = self.peer.app
        if self._headers is None or self._headers[0] != app.xxl_token:
            self._headers = app.xxl_token, headers_for(app.name, app.xxl_token)
        try:
            reply = await self._calls.call(self.peer.name, name, self._headers[1], body)
        except Unavailable as error:
            self._silences += 1
            if isinstance(error, NeverLeft) or self._silences >= SILENCES_TO_TRIP or name == "beat":
                self._trip(error)
            raise
        self._silences = 0
        if self.peer.profile.silent_since is not None:
            self.peer.profile.silent_since = None
            self.engine.journal.open(app).peers.add(self.peer.name)
        return reply

    def _trip(self, error: Exception) -> None:
        """Route around the executor until it answers again."""
        if self.peer.profile.online and not self.peer.app.closed:
            log.warning("executor_unreachable app=%s executor=%r: %s", self.peer.app.name, self.peer.name, error)
            self.peer.profile.silent_since = self.peer.profile.silent_since or self.engine.clock.now()
            self.engine.members.set_online(self.peer, False)
            self._tasks.spawn(self._await_return())

    async def _await_return(self) -> None:
        delay = 0.1
        while True:
            await asyncio.sleep(delay := min(delay * 1.5, 2))
            with suppress(Unavailable):
                await self._call("beat", {})
                break
        log.info("executor_reachable app=%s executor=%r", self.peer.app.name, self.peer.name)
        self.engine.members.set_online(self.peer, True)

    def wake(self) -> None:
        if self._senders < SENDERS:
            self._senders += 1
            self._tasks.spawn(self._send_all())

    async def _send_all(self) -> None:
        try:
            while taken := self.engine.lanes.take(self.peer, 1):
                if self.peer.lanes:
                    self.wake()
                await self._send(taken[0])
        finally:
            self._senders -= 1

    async def _send(self, run: Run) -> None:
        engine, body = self.engine, run_body(run)
        covered = self._cover(run) if body["executorBlockStrategy"] == "COVER_EARLY" else []
        reply: Reply | Unavailable
        try:
            reply = await self._start(body)
        except (NeverLeft, NoAnswer) as error:
            reply = error
        if isinstance(reply, NeverLeft) or (isinstance(reply, Reply) and reply.code != SUCCESS):
            for other in covered:
                other.reason = None if other.phase < ENDED else other.reason
        if run.phase is not SENDING:
            return  # its callback came first
        if isinstance(reply, NeverLeft):
            engine.dispatcher.take_back(run)
        elif isinstance(reply, Unavailable):
            engine.lanes.in_doubt(run)
        elif reply.code == SUCCESS:
            engine.lanes.started(run, run.sent_at or 0)
        elif body["executorBlockStrategy"] == "DISCARD_LATER" and _BUSY.search(reply.message):
            engine.dispatcher.end(run, State.SKIPPED, Reason.OVERLAP)
        else:
            engine.dispatcher.end(run, State.FAILED, Reason.REFUSED, clean_message(reply.message))

    def _cover(self, run: Run) -> list[Run]:
        """The executor will end the job's other runs for this one, and report them as plain failures."""
        covered = [other for other in self.peer.runs_of(run.fire.job) if other is not run and other.reason is None]
        for other in covered:
            other.reason = Reason.REPLACED
        return covered

    async def _start(self, body: dict[str, Any]) -> Reply:
        """No one path fits every generation. An unknown path means that nothing ran, so the other is safe to try."""
        path = self._run_path or ("trigger" if self.peer.profile.sends_app_name else "run")
        reply = await self._call(path, body)
        if reply.unknown_path:
            path = "run" if path == "trigger" else "trigger"
            reply = await self._call(path, body)
            self._run_path = None if reply.unknown_path else path
        return reply

    def stop(self, run: Run) -> None:
        self._tasks.spawn(self._kill(run.fire.job))

    async def _kill(self, job: Job) -> None:
        peer = self.peer
        try:
            while any(run.phase is SENDING for run in peer.runs_of(job)):
                await asyncio.sleep(0.01)  # the kill must not overtake the run that it is meant for
            while targets := [run for run in peer.runs_of(job) if run.watch and run.watch.awaits_stop]:
                with suppress(Unavailable):
                    if (await self._call("kill", {"jobId": job.id})).code == SUCCESS or await self.is_idle(job):
                        for run in targets:
                            run.watched().stop_confirmed = True
                            run.watched().stop_by = self.engine.clock.elapsed() + KILLED_CALLBACK_MS
                        return
                await asyncio.sleep(1)
        finally:
            for run in peer.stopping.pop(job.id, ()):
                if run.phase is LANE and run.peer is peer and not peer.app.closed:
                    self.engine.dispatcher.enqueue(run)

    async def is_alive(self) -> bool:
        with suppress(Unavailable):
            return (await self._call("beat", {})).code == SUCCESS
        return False

    async def is_idle(self, job: Job) -> bool | None:
        with suppress(Unavailable):
            return (await self._call("idleBeat", {"jobId": job.id})).code == SUCCESS
        return None

    def close(self) -> None:
        self._tasks.cancel()
