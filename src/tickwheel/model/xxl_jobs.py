"""A job as XXL-JOB has it, and the mapping to and from ours, which the importer and the management calls share."""

import math
import re
import unicodedata
from dataclasses import asdict, dataclass, fields
from datetime import timedelta
from typing import Any, TypeVar

from tickwheel.errors import Invalid
from tickwheel.model.adapter import Adapter
from tickwheel.model.documents import validate
from tickwheel.model.jobs import (
    DependsMode,
    JobBody,
    JobSpec,
    Language,
    Misfire,
    Overlap,
    OverlapScope,
    Route,
)
from tickwheel.model.names import marks_in, normal_name, with_whole_am
from tickwheel.model.values import excerpt

T = TypeVar("T")

BEAN = "BEAN"
CRON, FIX_RATE, NONE = "CRON", "FIX_RATE", "NONE"
SERIAL = "SERIAL_EXECUTION"
GRACE = timedelta(seconds=5)
NAME_CHARS = 60

GLUE_TYPES = {
    "GLUE_GROOVY": Language.GROOVY,
    "GLUE_SHELL": Language.SHELL,
    "GLUE_PYTHON": Language.PYTHON,
    "GLUE_PYTHON2": Language.PYTHON2,
    "GLUE_PHP": Language.PHP,
    "GLUE_NODEJS": Language.NODE,
    "GLUE_POWERSHELL": Language.POWERSHELL,
}
ROUTES = {
    {Route.ROUND_ROBIN: "ROUND", Route.BROADCAST: "SHARDING_BROADCAST"}.get(route, route.name): route for route in Route
}
BLOCK_STRATEGIES = {SERIAL: Overlap.QUEUE, "DISCARD_LATER": Overlap.SKIP, "COVER_EARLY": Overlap.REPLACE}
MISFIRE_STRATEGIES = {"DO_NOTHING": Misfire.DROP, "FIRE_ONCE_NOW": Misfire.FIRE_ONCE}

AS_IN_XXL = {
    "grace": GRACE,
    "overlap_scope": OverlapScope.EXECUTOR,
    "retry_delay": timedelta(seconds=5),  # XXL-JOB looks for failures every 10 s, and never backs off
    "retry_backoff": 1,
}
AS_A_CHILD = {"depends_mode": DependsMode.EACH, "depends_while_paused": True}

_BODY = Adapter(JobBody)
_SPEC_FIELDS = [each.name for each in fields(JobSpec)]
_NO_SCHEDULE = dict.fromkeys(("cron", "every", "fixed_delay", "at"))


@dataclass(frozen=True, slots=True, kw_only=True)
class XxlJob:
    """The fields bear the names of XXL-JOB's columns."""

    job_desc: str = ""
    author: str = ""
    alarm_email: str = ""
    schedule_type: str = NONE
    schedule_conf: str = ""
    misfire_strategy: str = "DO_NOTHING"
    executor_route_strategy: str = "FIRST"
    executor_handler: str = ""
    executor_param: str = ""
    executor_block_strategy: str = SERIAL
    executor_timeout: int = 0
    executor_fail_retry_count: int = 0
    glue_type: str = BEAN
    glue_source: str = ""


def _choice(table: dict[str, T], text: str, what: str) -> T:
    if text not in table:
        raise Invalid(f"the {what} {excerpt(text)} is not one of {', '.join(table)}")
    return table[text]


def _spelling(table: dict[str, T], ours: T) -> str:
    """XXL-JOB's word for one of our values, or its default if it has no such word."""
    return next((word for word, value in table.items() if value is ours), next(iter(table)))


def split_list(text: str) -> list[str]:
    return [item for part in text.split(",") if (item := part.strip())]


def mail_addresses(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\s,;，；]+", text)))


def schedule_fields(kind: str, conf: str) -> dict[str, Any]:
    if kind == CRON:
        return {"cron": conf}
    if kind == FIX_RATE:
        if not re.fullmatch(r"\+?[0-9]{1,10}", conf.strip()) or not int(conf):
            raise Invalid(f"the fixed rate {excerpt(conf)} is not a whole number of seconds, 1 or more")
        return {"every": timedelta(seconds=int(conf))}
    return _choice({CRON: {}, FIX_RATE: {}, NONE: {}}, kind, "schedule type")


def script_of(glue_type: str, source: str) -> dict[str, Any]:
    """A GLUE job is often made first and given its source afterwards, and our scripts cannot be empty."""
    return {"language": _choice(GLUE_TYPES, glue_type, "GLUE type"), "source": source or "\n"}


def our_fields(job: XxlJob) -> dict[str, Any]:
    """Our fields for those that XXL-JOB has."""
    is_bean = job.glue_type == BEAN
    if is_bean and not job.executor_handler.strip():
        raise Invalid("a BEAN job needs the name of its handler")
    return {
        **_NO_SCHEDULE,
        **schedule_fields(job.schedule_type, job.schedule_conf),
        "description": job.job_desc,
        "owner": job.author,
        "alerts": {"mail_to": mail_to} if (mail_to := mail_addresses(job.alarm_email)) else None,
        "misfire": _choice(MISFIRE_STRATEGIES, job.misfire_strategy, "misfire strategy"),
        "route": _choice(ROUTES, job.executor_route_strategy, "route strategy"),
        "overlap": _choice(BLOCK_STRATEGIES, job.executor_block_strategy, "block strategy"),
        "handler": job.executor_handler if is_bean else None,
        "script": None if is_bean else script_of(job.glue_type, job.glue_source),
        "params": job.executor_param,
        "timeout": job.executor_timeout if job.executor_timeout > 0 else None,
        "retries": max(job.executor_fail_retry_count, 0),
    }


def to_ours(job: XxlJob, **more: Any) -> JobBody:
    """A job that behaves as this one does in XXL-JOB."""
    return validate(_BODY, AS_IN_XXL | our_fields(job) | more)


def to_xxl(spec: JobSpec) -> XxlJob:
    """The closest job that XXL-JOB's fields can describe."""
    kind, conf = NONE, ""
    if spec.cron:
        kind, conf = CRON, spec.cron
    elif spec.every:
        kind, conf = FIX_RATE, str(math.ceil(spec.every.total_seconds()))
    return XxlJob(
        job_desc=spec.description,
        author=spec.owner,
        alarm_email=",".join((spec.alerts and spec.alerts.mail_to) or ()),
        schedule_type=kind,
        schedule_conf=conf,
        misfire_strategy=_spelling(MISFIRE_STRATEGIES, spec.misfire),
        executor_route_strategy=_spelling(ROUTES, spec.route),
        executor_handler=spec.handler or "",
        executor_param=spec.params,
        executor_block_strategy=_spelling(BLOCK_STRATEGIES, spec.overlap),
        executor_timeout=math.ceil(spec.timeout.total_seconds()) if spec.timeout else 0,
        executor_fail_retry_count=spec.retries,
        glue_type=_spelling(GLUE_TYPES, spec.script.language) if spec.script else BEAN,
        glue_source=spec.script.source if spec.script else "",
    )


def amended(spec: JobSpec, **changes: Any) -> JobBody:
    return validate(_BODY, {name: getattr(spec, name) for name in _SPEC_FIELDS} | changes)


def updated(spec: JobSpec, job: XxlJob) -> JobBody:
    """Apply only the XXL-JOB fields that changed, so that a job that is read and written back loses nothing."""
    before, after = our_fields(to_xxl(spec)), our_fields(job)
    changes = {name: value for name, value in after.items() if value != before[name]}
    if changes.keys() & _NO_SCHEDULE.keys():
        changes = _NO_SCHEDULE | changes
        if job.schedule_type == NONE:
            changes["grace"] = None  # it was meant for due times, and would now cut short the triggers' wait
        elif not spec.is_timed:
            changes["grace"] = spec.grace or GRACE
    if "alerts" in changes and spec.alerts:
        changes["alerts"] = asdict(spec.alerts) | (changes["alerts"] or {"mail_to": None})
    return amended(spec, **changes)


def name_from(*texts: str) -> str:
    """A job's name from the first text that has letters or digits, in any script."""
    for text in texts:
        text = with_whole_am(unicodedata.normalize("NFKC", text).lower())
        text = text.replace("i\u0307", "i")  # `lower` spells the Turkish İ as no keyboard does
        words = re.findall(rf"\w[\w{marks_in(text)}]*", text)
        if name := "-".join(words)[:NAME_CHARS].rstrip("-"):
            return normal_name(name)
    return "job"
