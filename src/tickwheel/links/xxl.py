"""The lane to one XXL executor: bounded senders behind a circuit breaker."""

import asyncio
import logging
import math
import re
from collections import deque
from contextlib import suppress
from typing import Any

from tickwheel.engine.core import Engine
from tickwheel.engine.state import ENDED, HELD, LANE, SENDING, Job, Peer, Run
from tickwheel.errors import Unavailable
from tickwheel.links.connections import NeverLeft, NoAnswer
from tickwheel.links.xxl_calls import SUCCESS, Credentials, Reply, XxlCalls
from tickwheel.links.xxl_rpc import speaks_rpc
from tickwheel.loops.tasks import Tasks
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
_NO_QUEUE = "There are tasks running"
"""How the Go executor refuses a run that it was asked to queue."""


def _strategy(job: Job) -> str:
    return _STRATEGIES.get(job.plan.spec.overlap, _SERIAL) if job.plan.per_executor else _SERIAL


def run_body(run: Run) -> dict[str, Any]:
    """Exactly these twelve fields and no nulls: some executors fail on anything else."""
    fire = run.fire
    job = fire.job
    plan = job.plan
    spec, script = plan.spec, plan.spec.script
    return {
        "jobId": job.id,
        "executorHandler": spec.handler or "",
        "executorParams": job.params if fire.params is None else fire.params,
        "executorBlockStrategy": _strategy(job),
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
        self._has_queue = True
        self._holds: dict[Job, int] = {}
        self._last_question: asyncio.Event | None = None

    async def _call(self, name: str, body: dict[str, Any]) -> Reply:
        app = self.peer.app
        try:
            reply = await self._calls.call(
                self.peer.name, name, Credentials.of(app.name, app.spec, app.xxl_token), body
            )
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
                run = taken[0]
                if not self._has_queue and self._queue_here(run):
                    continue
                self._hold_back(job := run.fire.job)
                try:
                    if self.peer.lanes:
                        self.wake()
                    await self._send(run)
                finally:
                    self._end_hold(job)
        finally:
            self._senders -= 1

    def _hold_back(self, job: Job) -> None:
        """Calls go over many connections, so a job's next run stays here until its last run or kill has arrived."""
        self.peer.stopping.setdefault(job.id, [])
        self._holds[job] = self._holds.get(job, 0) + 1

    def _end_hold(self, job: Job) -> None:
        if others := self._holds.pop(job) - 1:
            self._holds[job] = others
        elif not self.peer.app.closed and not self._to_kill(job):
            self._let_go(job)

    def _let_go(self, job: Job) -> None:
        peer, handler = self.peer, job.plan.handler
        if not peer.usable or not peer.offers(handler):
            self._route_again(job)
        if runs := peer.stopping.pop(job.id, None):
            peer.lanes.setdefault(handler, deque()).extendleft(reversed(runs))
            self.wake()

    def _route_again(self, job: Job) -> None:
        held_back = self.peer.stopping.get(job.id, [])
        runs, held_back[:] = list(held_back), []
        for run in runs:
            if run.phase is LANE and run.peer is self.peer:
                self.engine.dispatcher.take_back(run)

    def _queue_here(self, run: Run) -> bool:
        """Stand in for the queue that the executor lacks. False if the run has nothing to wait for."""
        job, dispatcher = run.fire.job, self.engine.dispatcher
        ahead = [other for other in self.peer.runs_of(job) if other is not run and other.occupies]
        if not ahead or run.reason is not None or _strategy(job) != _SERIAL:
            return False
        waiting = {other.fire for other in job.parked if other.peer is self.peer and other.phase is HELD}
        if len(waiting - {run.fire}) >= job.plan.spec.queue_limit and ahead[0].fire is not run.fire:
            dispatcher.hold(run, None)
            dispatcher.end(run, State.SKIPPED, Reason.QUEUE_FULL)
        else:
            dispatcher.hold(run, Reason.OVERLAP)
            job.parked.append(run)
        return True

    async def _send(self, run: Run) -> None:
        engine, job, body = self.engine, run.fire.job, run_body(run)
        had_company = len(self.peer.lines[job].runs) > 1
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
        elif reply.message == _NO_QUEUE and had_company:
            self._has_queue = False
            if not self._queue_here(run):  # what it was refused for has ended since
                engine.dispatcher.take_back(run)
                self._route_again(job)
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
        if speaks_rpc(self.peer.name):
            return await self._call("run", body)
        path = self._run_path or ("trigger" if self.peer.profile.sends_app_name else "run")
        reply = await self._call(path, body)
        if reply.unknown_path:
            path = "run" if path == "trigger" else "trigger"
            reply = await self._call(path, body)
            self._run_path = None if reply.unknown_path else path
        return reply

    def stop(self, run: Run) -> None:
        self._tasks.spawn(self._kill(run.fire.job))

    def _to_kill(self, job: Job) -> list[Run]:
        line = self.peer.lines.get(job)
        return [run for run in line.runs if run.watch and run.watch.awaits_stop] if line and line.told_to_stop else []

    async def _kill(self, job: Job) -> None:
        self._hold_back(job)
        try:
            while any(run.phase is SENDING for run in self.peer.runs_of(job)):
                await asyncio.sleep(0.01)  # the kill must not overtake the run that it is meant for
            while targets := self._to_kill(job):
                with suppress(Unavailable):
                    if (await self._call("kill", {"jobId": job.id})).code == SUCCESS or await self.is_idle(job):
                        for run in targets:
                            run.watched().stop_confirmed = True
                            run.watched().stop_by = self.engine.clock.elapsed() + KILLED_CALLBACK_MS
                        return
                await asyncio.sleep(1)
        finally:
            self._end_hold(job)

    async def _ask(self, name: str, body: dict[str, Any]) -> bool | None:
        """Answers are given in the order of the questions, so that runs that probe for an executor keep theirs."""
        previous, self._last_question = self._last_question, (answered := asyncio.Event())
        answer = None
        try:
            with suppress(Unavailable):
                answer = (await self._call(name, body)).code == SUCCESS
            if previous is not None:
                await previous.wait()
            return answer
        finally:
            answered.set()

    async def is_alive(self) -> bool:
        return bool(await self._ask("beat", {}))

    async def is_idle(self, job: Job) -> bool | None:
        return await self._ask("idleBeat", {"jobId": job.id})

    def close(self) -> None:
        self._tasks.cancel()
