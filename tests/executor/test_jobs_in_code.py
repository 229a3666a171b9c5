import json

from tests.executor.harness import App
from tests.support.waiting import wait_for

OLD = {"report": {"cron": "0 2 * * *"}, "legacy": {"cron": "0 3 * * *"}}
NEW = {"report": {"cron": "0 4 * * *"}}


def deploy(app, jobs):
    return app.executor("declared:executor", JOBS=json.dumps(jobs))


def live_jobs(app):
    return {job.name: job.cron for job in app.client.jobs(app.name) if job.state in ("active", "paused")}


def test_a_declared_job_is_created_and_fires(app):
    deploy(app, {"tick": {"every": "200ms", "params": {"a": 1}}})
    run = wait_for(lambda: next(app.client.runs(app.name, "tick", state="succeeded"), None))
    job = app.client.job(app.name, "tick")
    assert (run.message, job.source, job.params) == ("ran", "code", '{"a":1}')


def test_a_rolling_deploy_does_not_flip_retires_afterwards_and_rolls_back(app):
    old = deploy(app, OLD)
    wait_for(lambda: live_jobs(app) == {"report": "0 2 * * *", "legacy": "0 3 * * *"})
    app.client.pause(app.name, "report")
    new = deploy(app, NEW)
    wait_for(lambda: live_jobs(app)["report"] == "0 4 * * *")
    version = app.client.job(app.name, "report").version
    restarted_old = deploy(app, OLD)
    assert app.ended(app.trigger("legacy")).state == "succeeded"
    assert live_jobs(app) == {"report": "0 4 * * *", "legacy": "0 3 * * *"}
    old.stop(), restarted_old.stop()
    wait_for(lambda: live_jobs(app) == {"report": "0 4 * * *"})
    assert app.client.job(app.name, "report").version == version

    deploy(app, OLD)
    new.stop()
    wait_for(lambda: live_jobs(app) == {"report": "0 2 * * *", "legacy": "0 3 * * *"})
    assert app.client.job(app.name, "report").paused


def test_an_invalid_declaration_ends_the_command_and_names_the_field(app, launch):
    jobs = json.dumps({"fine": {"every": "1h"}, "report": {"cron": "0 25 * * *"}})
    executor = launch("-m", "tickwheel", "executor", "declared:executor", JOBS=jobs, **app.env)
    assert executor.wait() == 1
    assert "cron" in executor.output and "25" in executor.output
    assert not list(app.client.jobs(app.name))


def test_a_server_restart_in_the_middle_of_a_rollout_flips_nothing(server, launch):
    app = App(server, "rolling", launch)
    executors = [deploy(app, OLD), deploy(app, NEW)]
    both = {"report": "0 4 * * *", "legacy": "0 3 * * *"}
    wait_for(lambda: live_jobs(app) == both)
    versions = {job.name: job.version for job in app.client.jobs(app.name)}
    server.kill()
    server.start()
    wait_for(lambda: all(executor.output.count("connected to") == 2 for executor in executors))
    assert app.ended(app.trigger("legacy")).state == "succeeded"
    assert live_jobs(app) == both
    assert {job.name: job.version for job in app.client.jobs(app.name)} == versions


def test_the_last_job_is_retired_too_but_not_by_an_executor_that_merely_stops(app):
    deploy(app, NEW).stop()
    app.executor("--app", app.name, "--allow", "command")
    assert app.run("command", "true").state == "succeeded"
    assert "report" in live_jobs(app)
    deploy(app, {})
    wait_for(lambda: "report" not in live_jobs(app))
