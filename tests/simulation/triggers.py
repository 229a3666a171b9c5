"""The steps that ask for work: triggers for now or later, batches, and calling a timer off."""

import asyncio
from dataclasses import replace

from tests.simulation.actions import app_of, instant, make_request, step
from tickwheel.model.tasks import KeyedTrigger
from tickwheel.service.callers import app_caller


def _caller(world, app, by_app):
    return app_caller(world.query("SELECT id FROM tw_apps WHERE name = ?", app)[0][0], app) if by_app else world.admin


def _wish(world, by_app, executor=None, after_ms=None, at_ms=None, timer=None):
    """Its params are like no other's, which is how the model knows its fire."""
    value = {"params": f"trigger {next(world.numbers)}", "executor": executor, "by_app": by_app}
    return value | {"after_ms": after_ms, "at_ms": at_ms, "timer": timer}


def _trigger(value, has_key=False):
    return KeyedTrigger(
        params=value["params"],
        executor=value["executor"],
        after=None if value["after_ms"] is None else f"{value['after_ms']}ms",
        at=None if value["at_ms"] is None else instant(value["at_ms"]),
        timer=value["timer"],
        idempotency_key=value["params"] if has_key else None,
    )


@step
async def trigger(world, job, times=1, by_app=False, executor=None, repeats=0, **when):
    app, chosen = app_of(world, job), world.executors[executor].name if executor in world.executors else None
    caller = _caller(world, app, by_app)

    def once():
        value = _wish(world, by_app, chosen, **when)

        async def call(services):
            key = value["params"] if repeats else None
            runs = await services.triggers.trigger(caller, app, job, _trigger(value), key)
            run_id = min(runs, key=lambda run: (run.shard_index, run.attempt)).id
            world.note_where_stored(run_id)
            return run_id

        return make_request(world, "trigger", job, value, call, repeats)

    await asyncio.gather(*(once() for _ in range(times)))


@step
async def trigger_many(world, job, triggers, key_each, by_app, repeats):
    app, values = app_of(world, job), [_wish(world, by_app, **when) for when in triggers]
    asked, key = [_trigger(value, key_each) for value in values], None if key_each else f"all of {values[0]['params']}"

    def call(services):
        return services.triggers.trigger_many(_caller(world, app, by_app), app, job, asked, key)

    await make_request(world, "batch", job, values, call, repeats)
    for batch in (each for each in world.facts.requests["batch", job] if each.value is values):
        world.facts.requests["trigger", job] += [
            replace(batch, verb="trigger", value=value, answers=[ids[index] for ids in batch.answers])
            for index, value in enumerate(values)
        ]


@step
async def cancel(world, job, timer, by_app, repeats):
    app, key = app_of(world, job), f"cancel {next(world.numbers)}" if repeats else None

    def call(services):
        return services.triggers.cancel(_caller(world, app, by_app), app, job, timer, key)

    await make_request(world, "cancel", job, timer, call, repeats, repeats_when_answered=False)


@step
async def kill_timer(world, nth):
    text = "SELECT t.run_id, j.name FROM tw_timers t JOIN tw_jobs j ON j.id = t.job_id ORDER BY t.run_id"
    if found := world.query(text):
        run_id, job = found[nth % len(found)]
        await make_request(world, "kill", job, run_id, lambda services: services.runs.kill(world.admin, run_id))
