"""Starting work by hand: a trigger, a backfill, a run again, a workflow resumed."""

from collections import defaultdict

from tickwheel import wire
from tickwheel.engine.commit.ids import IdBlocks
from tickwheel.errors import Conflict, Invalid, NotFound, Throttled
from tickwheel.model.apps import APP_SPEC, FULL_NAMES
from tickwheel.model.documents import Backfill, Step, Trigger
from tickwheel.model.jobs import load_spec
from tickwheel.model.runs import OPEN, Cause, Origin, RunInfo, State, counting_runs
from tickwheel.model.timing import timing_of
from tickwheel.model.values import MILLISECOND, excerpt, from_ms, to_ms
from tickwheel.service.callers import Caller, Right
from tickwheel.service.context import Context, Request
from tickwheel.service.lookup import find_job, find_run
from tickwheel.service.people.access import digest
from tickwheel.service.people.audit import entry
from tickwheel.service.runs import workflows
from tickwheel.service.runs.history import run_infos
from tickwheel.store import cluster
from tickwheel.store.definitions.apps import AppRow
from tickwheel.store.definitions.jobs import JobRow
from tickwheel.store.people.audit import write_audit
from tickwheel.store.runs import fires, history, inbox, ledger
from tickwheel.store.runs.history import NamedRun
from tickwheel.store.runs.inbox import ITEMS_A_NOTE, Backfilled, JobsChanged, Rerun, Triggered, TriggerRow
from tickwheel.store.sql.database import Rejected, Tx, chunks

IDEMPOTENCY_MS = 86_400_000
MAX_BACKFILL_RUNS = 10_000
MAX_WAITING_RUNS = 10_000_000
"""Of one job's triggers, beyond those that its leader holds in memory."""
KEY_BLOCK = 10_000


class Fires:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.db = context.db
        self._keys = IdBlocks(cluster.FIRE_KEYS, KEY_BLOCK, self.db.write)

    async def _new_key(self) -> int:
        await self._keys.reserve(1)
        return self._keys.take(1).start

    def _check(self, caller: Caller, right: Right, app: AppRow, job: JobRow, params: str | None) -> None:
        caller.need(right, app.id, app.name)
        caller.need_right_to_start(load_spec(job.spec), params)
        if self.context.now() >= app.held_from:
            raise Conflict(f"app {app.name} is held and fires nothing; `tickwheel apps start {app.name}` starts it")

    async def trigger(
        self, caller: Caller, app: str, name: str, asked: Trigger, idempotency_key: str | None = None
    ) -> list[RunInfo]:
        """Fire the job now. The same key within a day gives the same fire."""
        try:
            fire = await self._post_trigger(caller, app, name, asked, idempotency_key)
        except Rejected:  # a request with the same key got in first
            fire = await self._post_trigger(caller, app, name, asked, idempotency_key)
        async with self.db.read() as tx:
            return await run_infos(tx, caller, await history.fire(tx, fire.job_id, fire.due_at, fire.fire_key))

    async def _post_trigger(
        self, caller: Caller, app_name: str, name: str, asked: Trigger, key: str | None
    ) -> TriggerRow:
        fire_key = await self._new_key()
        async with self.context.request() as request:
            tx, now = request.tx, self.context.now()
            app, job = await find_job(tx, caller, app_name, name)
            self._check(caller, Right.TRIGGER, app, job, asked.params)
            fire = TriggerRow(job.id, digest(key or ""), digest(repr((asked.params, asked.executor))), now, fire_key)
            if key:
                earlier = await inbox.find_trigger(tx, job.id, fire.idempotency_key, forget_before=now - IDEMPOTENCY_MS)
                if earlier is not None:
                    if earlier.params_digest != fire.params_digest:
                        raise Conflict(
                            "this Idempotency-Key was used with other params; use a new key for a new trigger"
                        )
                    # The first request may not be confirmed yet. Notes are applied in order, so wait on one behind it.
                    request.tell(app.id, JobsChanged([], now))
                    return earlier
                await inbox.remember_trigger(tx, fire)
            if asked.executor:
                await _check_chosen(tx, app, job, asked.executor)
            if await fires.deferred_count(tx, job.id) >= MAX_WAITING_RUNS:
                raise Throttled(f"job {app.name}/{name} has the limit of {MAX_WAITING_RUNS:,} runs waiting; try later")
            origin, despite_pause = (Origin.APP, None) if caller.is_app else (Origin.PERSON, job.paused_at)
            request.tell(app.id, Triggered(job.id, now, fire_key, asked.params, asked.executor, origin, despite_pause))
            after = {"params": asked.params, "executor": asked.executor}
            await write_audit(tx, [entry(now, caller, "job.trigger", app.id, f"{app.name}/{name}", None, after)])
            return fire

    async def backfill(self, caller: Caller, app_name: str, name: str, asked: Backfill) -> int:
        """Run a past stretch, each fire with its own due time, whether or not it ran then. Returns how many."""
        key = await self._new_key()
        async with self.context.request() as request:
            app, job = await find_job(request.tx, caller, app_name, name)
            return await self._backfill(request, caller, app, job, asked, key)

    async def _backfill(
        self, request: Request, caller: Caller, app: AppRow, job: JobRow, asked: Backfill, key: int
    ) -> int:
        self._check(caller, Right.OPERATE, app, job, asked.params)
        spec, title, now = load_spec(job.spec), f"{app.name}/{job.name}", self.context.now()
        timing = timing_of(spec, title, self.context.engine.zone, job.calendar_spec)
        if timing.schedule is None:
            raise Invalid(f"job {title} has no cron, every or at, and so no past due times")
        start, end, most = to_ms(asked.start), min(to_ms(asked.end), now), MAX_BACKFILL_RUNS // (spec.shards or 1)
        times: list[int] = []
        while (due := timing.next_run_after(times[-1] if times else start - 1)) is not None and due <= end:
            times.append(due)
            if len(times) > most:
                raise Invalid(f"end: the stretch has more than the limit of {MAX_BACKFILL_RUNS} runs; take it in parts")
        if not times:
            raise Invalid(
                f"start: job {title} has no due time from {asked.start.isoformat()} to {from_ms(end).isoformat()}"
            )
        pace = asked.pace // MILLISECOND
        for index, part in enumerate(chunks(times, ITEMS_A_NOTE)):
            request.tell(
                app.id, Backfilled(job.id, part, key, asked.params, pace, index * ITEMS_A_NOTE, now, job.paused_at)
            )
        after = {"start": asked.start, "end": asked.end, "fires": len(times)}
        await write_audit(request.tx, [entry(now, caller, "job.backfill", app.id, title, None, after)])
        return len(times)

    async def backfill_missed(self, caller: Caller, run_id: int) -> int:
        """Run the due times that a `missed` record stands for."""
        key = await self._new_key()
        async with self.context.request() as request:
            named = await find_run(request.tx, caller, run_id)
            run = named.run
            if run.state != State.MISSED or run.cause not in (Cause.SCHEDULE, Cause.MISFIRE):
                raise Conflict(f"run {run_id} is not a missed due time; run it again instead")
            app, job = await self._job_of(request.tx, caller, named)
            asked = Backfill(start=from_ms(run.due_at), end=from_ms(run.last_due_at or run.due_at))
            return await self._backfill(request, caller, app, job, asked, key)

    async def _job_of(self, tx: Tx, caller: Caller, named: NamedRun) -> tuple[AppRow, JobRow]:
        app, job = await find_job(tx, caller, named.app, named.job)
        if job.id != named.run.job_id:
            raise NotFound(f"the job of run {named.run.id} has been deleted")
        return app, job

    async def rerun(self, caller: Caller, run_id: int) -> list[RunInfo]:
        """One more attempt at this run's shard alone. Steps that its failure held back follow if it succeeds."""
        async with self.context.request() as request:
            named = await find_run(request.tx, caller, run_id)
            run = named.run
            if run.due_count > 1:
                raise Conflict(f"run {run_id} stands for {run.due_count} due times; backfill it instead")
            fire = await history.fire(request.tx, run.job_id, run.due_at, run.fire_key)
            last = [each for each in fire if each.run.shard_index == run.shard_index][-1]
            last = next(
                (each for each in fire if each.run.shard_index == run.shard_index and each.run.state in OPEN), last
            )
            if last.run.state in OPEN:
                raise Conflict(f"attempt {last.run.attempt} of that shard, run {last.run.id}, has not ended")
            await self._post_reruns(request, caller, [last])
        return await self._attempts_after(caller, [last])

    async def resume(self, caller: Caller, run_id: int) -> list[RunInfo]:
        """Run again the shards that failed in this run's workflow. The steps after them follow as they succeed."""
        async with self.context.request() as request:
            _, fires = await workflows.fires(request.tx, caller, await find_run(request.tx, caller, run_id))
            failed = []
            for fire in fires:
                last_attempts = {each.run.shard_index: each for each in fire}
                for run in counting_runs(each.run for each in fire):
                    if run.state not in (*OPEN, State.SUCCEEDED, State.SKIPPED) and run.due_count == 1:
                        failed.append(last_attempts[run.shard_index])
            if not failed:
                raise Conflict(f"no step of the workflow of run {run_id} has failed")
            await self._post_reruns(request, caller, failed)
        return await self._attempts_after(caller, failed)

    async def _post_reruns(self, request: Request, caller: Caller, runs: list[NamedRun]) -> None:
        by_job = defaultdict(list)
        for named in runs:
            by_job[named.run.job_id].append(named)
        for of_job in by_job.values():
            app, job = await self._job_of(request.tx, caller, of_job[0])
            for params in {named.run.params for named in of_job}:
                self._check(caller, Right.OPERATE, app, job, params)
            if of_job[0].run.due_at > self.context.now():
                raise Conflict(f"run {of_job[0].run.id} is not due yet; wait for its due time, or trigger the job")
            title, ids = f"{app.name}/{job.name}", [named.run.id for named in of_job]
            if job.paused_at is not None:
                raise Conflict(f"job {title} is paused; resume it first, or trigger it")
            request.tell(app.id, Rerun(job.id, ids, self.context.now()))
            await write_audit(
                request.tx, [entry(self.context.now(), caller, "run.rerun", app.id, title, None, {"runs": ids})]
            )

    async def _attempts_after(self, caller: Caller, earlier: list[NamedRun]) -> list[RunInfo]:
        wanted = defaultdict(set)
        for run, _, _ in earlier:
            wanted[run.job_id, run.due_at, run.fire_key].add((run.shard_index, run.attempt + 1))
        async with self.db.read() as tx:
            runs = [
                each
                for fire, attempts in wanted.items()
                for each in await history.fire(tx, *fire)
                if (each.run.shard_index, each.run.attempt) in attempts
            ]
            return await run_infos(tx, caller, runs)

    async def workflow_of_run(self, caller: Caller, run_id: int) -> list[Step]:
        async with self.db.read() as tx:
            return (await workflows.fires(tx, caller, await find_run(tx, caller, run_id)))[0]

    async def workflows(self, caller: Caller, app: str | None = None, name: str | None = None) -> list[Step]:
        """The workflow around one job, or without one every job that has a parent or a child."""
        async with self.db.read() as tx:
            around = None if app is None or name is None else ((await find_job(tx, caller, app, name))[0].id, name)
            return await workflows.steps(tx, caller, around)


async def _check_chosen(tx: Tx, app: AppRow, job: JobRow, name: str) -> None:
    """A trigger for one executor goes to no other, so it is refused if that one cannot take it."""
    profile = next((row.profile for row in await ledger.executors(tx, [app.id]) if row.name == name), None)
    if profile is None:
        raise Invalid(f"executor: app {app.name} has no executor {excerpt(name)}; {FULL_NAMES}")
    spec = load_spec(job.spec)
    handler = wire.offer_for(spec.handler, spec.script.language if spec.script else None)
    if profile.drained or profile.draining or not profile.online:
        state = "drained" if profile.drained else "shutting down" if profile.draining else "not connected"
        raise Conflict(f"executor: {name} is {state}; choose another, or leave the choice to the job's route")
    if not profile.offers(handler, xxl_scripts=APP_SPEC.validate_json(app.spec).xxl_scripts):
        raise Conflict(f"executor: {name} does not offer {handler!r}; choose one that does")
