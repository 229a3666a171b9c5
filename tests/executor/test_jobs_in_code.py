import json

from tests.executor.harness import until

OLD = {"report": {"cron": "0 2 * * *"}, "legacy": {"cron": "0 3 * * *"}}
NEW = {"report": {"cron": "0 4 * * *"}}


def deploy(app, jobs):
    return app.executor("declared:executor", JOBS=json.dumps(jobs))


def live_jobs(app):
    return {job.name: job.cron for job in app.client.jobs(app.name) if job.state in ("active", "paused")}


def test_a_declared_job_is_created_and_fires(app):
    deploy(app, {"tick": {"every": "200ms", "params": {"a": 1}}})
    run = until(lambda: next(app.client.runs(app.name, "tick", state="succeeded"), None))
    job = app.client.job(app.name, "tick")
    assert (run.message, job.source, job.params) == ("ran", "code", '{"a":1}')


def test_a_rolling_deploy_does_not_flip_retires_afterwards_and_rolls_back(app):
    old = deploy(app, OLD)
    until(lambda: live_jobs(app) == {"report": "0 2 * * *", "legacy": "0 3 * * *"})
    app.client.pause(app.name, "report")
    new = deploy(app, NEW)
    until(lambda: live_jobs(app)["report"] == "0 4 * * *")
    version = app.client.job(app.name, "report").version
    restarted_old = deploy(app, OLD)
    assert app.ended(app.trigger("legacy")).state == "succeeded"
    assert live_jobs(app) == {"report": "0 4 * * *", "legacy": "0 3 * * *"}
    old.stop(), restarted_old.stop()
    until(lambda: live_jobs(app) == {"report": "0 4 * * *"})
    assert app.client.job(app.name, "report").version == version

    deploy(app, OLD)
    new.stop()
    until(lambda: live_jobs(app) == {"report": "0 2 * * *", "legacy": "0 3 * * *"})
    assert app.client.job(app.name, "report").paused


def test_an_invalid_declaration_ends_the_command_and_names_the_field(app, launch):
    jobs = json.dumps({"fine": {"every": "1h"}, "report": {"cron": "0 25 * * *"}})
    executor = launch("-m", "tickwheel", "executor", "declared:executor", JOBS=jobs, **app.env)
    assert executor.wait() == 1
    assert "cron" in executor.output and "25" in executor.output
    assert not list(app.client.jobs(app.name))
