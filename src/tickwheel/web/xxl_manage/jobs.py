"""/jobinfo and /jobcode"""

from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter
from starlette.responses import Response

from tickwheel.errors import Invalid
from tickwheel.model.documents import Preview, validate
from tickwheel.model.values import from_ms
from tickwheel.model.xxl_jobs import CRON, FIX_RATE, NONE, XxlJob, schedule_fields, split_list
from tickwheel.service.xxl.jobs import ListedJob, XxlJobs
from tickwheel.web.xxl_manage.calls import LOCAL_TIME, MAX_ROWS, Call, camel, envelope, instant, serves

_PREVIEW = TypeAdapter(Preview)
_OTHER_NAMES = {"job_desc": ("name",), "schedule_conf": ("jobCron",)}


def _jobs(call: Call) -> XxlJobs:
    return XxlJobs(call.services.edits, call.services.triggers)


def _job(call: Call) -> XxlJob:
    given: dict[str, Any] = {}
    for field in fields(XxlJob):
        name = camel(field.name)
        if field.type is int:
            given[field.name] = call.number(name, 0)
        else:
            given[field.name] = call.text(name) or call.text(*_OTHER_NAMES.get(field.name, ())) or field.default
    if not call.text("scheduleType"):
        if not given["schedule_conf"]:
            raise Invalid("scheduleType is required")
        given["schedule_type"] = CRON
    if not given["job_desc"].strip():
        raise Invalid("jobDesc is required")
    if given["glue_type"] == "GLUE_SHELL":
        given["glue_source"] = given["glue_source"].replace("\r", "")
    return XxlJob(**given)


def _row(listed: ListedJob) -> dict[str, Any]:
    row, job = listed.row, listed.job
    return {
        "id": row.id,
        "jobGroup": row.app_id,
        **{camel(name): value for name, value in asdict(job).items()},
        **dict.fromkeys(("jobDesc", "name"), job.job_desc or row.name),
        "jobCron": job.schedule_conf if job.schedule_type == CRON else "",
        "childJobId": ",".join(map(str, listed.children)),
        "glueRemark": "",
        "addTime": instant(row.updated_at),
        "updateTime": instant(row.updated_at),
        "glueUpdatetime": instant(row.script_updated_at),
        "triggerStatus": int(listed.started),
        "triggerLastTime": listed.last_due_at,
        "triggerNextTime": listed.next_due_at,
    }


@serves("/jobinfo/pageList")
async def page_list(call: Call) -> Response:
    status, (offset, limit) = call.number("triggerStatus", -1), call.window
    texts = {
        "description": call.text("jobDesc", "name"),
        "handler": call.text("executorHandler"),
        "owner": call.text("author"),
    }
    items, total = await _jobs(call).page(
        call.caller,
        group=call.number("jobGroup", 0),
        started=None if status < 0 else bool(status),
        texts=texts,
        offset=offset,
        limit=limit,
    )
    return call.page([_row(each) for each in items], total)


@serves("/joblog/getJobsByGroup")
async def jobs_of_group(call: Call) -> Response:
    group = call.number("jobGroup")
    items, _ = await _jobs(call).page(call.caller, group=group, started=None, texts={}, offset=0, limit=MAX_ROWS)
    return envelope([_row(each) for each in items])


@serves("/jobinfo/add", "/jobinfo/insert")
async def add(call: Call) -> Response:
    started = call.number("triggerStatus", 0) == 1
    group, children = call.number("jobGroup"), call.numbers("childJobId")
    return envelope(str(await _jobs(call).add(call.caller, group, _job(call), children, started=started)))


@serves("/jobinfo/update")
async def update(call: Call) -> None:
    await _jobs(call).update(call.caller, call.id, call.number("jobGroup", 0), _job(call), call.numbers("childJobId"))


@serves("/jobinfo/remove", "/jobinfo/delete")
async def remove(call: Call) -> None:
    await _jobs(call).remove(call.caller, call.id)


@serves("/jobinfo/start")
async def start(call: Call) -> None:
    await _jobs(call).set_started(call.caller, call.id, True)


@serves("/jobinfo/stop")
async def stop(call: Call) -> None:
    await _jobs(call).set_started(call.caller, call.id, False)


@serves("/jobinfo/trigger")
async def trigger(call: Call) -> None:
    await _jobs(call).trigger(call.caller, call.id, call.text("executorParam"), split_list(call.text("addressList")))


@serves("/jobinfo/nextTriggerTime")
async def next_trigger_time(call: Call) -> Response:
    kind = call.text("scheduleType") or CRON
    if kind == NONE:
        return envelope([])
    when = schedule_fields(kind, call.text("scheduleConf", "cron"))
    if kind == FIX_RATE:
        when["start_at"] = from_ms(call.services.context.now()) + when["every"]
    preview = await call.services.jobs.preview(call.caller, validate(_PREVIEW, when))
    return envelope([each.strftime(LOCAL_TIME) for each in preview.times])


@serves("/jobcode/save")
async def save_code(call: Call) -> None:
    await _jobs(call).save_script(call.caller, call.id, call.text("glueSource"), call.text("glueRemark"))
