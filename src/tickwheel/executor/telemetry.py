"""Tells Sentry of failures and OpenTelemetry of runs. Each is used only if the application has imported it."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from tickwheel.errors import Retry
from tickwheel.executor.params import Failure
from tickwheel.executor.run import Run
from tickwheel.model.values import from_ms, run_key
from tickwheel.spans import current_span
from tickwheel.wire import Order

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext, Tracer, TracerProvider
    from sentry_sdk import Scope

log = logging.getLogger("tickwheel.executor")

FLUSH_SECONDS = 2
_BAD_PARAMS = "bad params"


def uses_sentry() -> bool:
    """In release 2 or later."""
    return hasattr(sys.modules.get("sentry_sdk"), "isolation_scope")


def uses_tracing() -> bool:
    """Not if only the API is there, which libraries import whether or not anybody traces."""
    return "opentelemetry.sdk.trace" in sys.modules or _provider() is not None


def flush() -> None:
    """Before the process ends."""
    try:
        if uses_sentry():
            sys.modules["sentry_sdk"].flush(FLUSH_SECONDS)
        if force_flush := getattr(_provider(), "force_flush", None):
            force_flush(FLUSH_SECONDS * 1000)
    except Exception as error:
        log.warning("could not deliver the last events and spans: %s", error)


def _facts(app: str, order: Order) -> dict[str, str | int]:
    """Without the params, which may hold what must not leave the application."""
    return {
        "app": app,
        "job": order.job,
        "handler": order.handler,
        "run_id": order.run,
        "key": run_key(order.job_id, order.due_at, order.fire_key, order.shard_index),
        "due_at": from_ms(order.due_at).isoformat(),
        "attempt": order.attempt,
        "shard_index": order.shard_index,
        "shard_total": order.shard_total,
    }


def _without_params(message: str) -> str:
    """The message about bad params quotes them."""
    return _BAD_PARAMS if message.startswith(_BAD_PARAMS) else message


def report_to_sentry(app: str, run: Run) -> Iterator[None]:
    import sentry_sdk

    if not sentry_sdk.is_initialized():
        yield
        return
    with _sentry_scope(app, run._order) as scope:
        try:
            yield
        except BaseException as error:
            # Only the ledger knows whether a run was stopped by a kill, which is no error, or by its timeout.
            if not (run.cancelled or isinstance(error, Retry | GeneratorExit)):
                scope.add_event_processor(_mark_unhandled)
                sentry_sdk.capture_exception(error)
                run._reported = True
            raise


def report_ending(app: str, order: Order, outcome: str, message: str | None) -> None:
    """For a failure that has no exception here, such as a timeout or the death of a worker."""
    import sentry_sdk

    if sentry_sdk.is_initialized():
        with _sentry_scope(app, order) as scope:
            scope.fingerprint = ["tickwheel", app, order.job, outcome]
            scope.add_event_processor(_drop_breadcrumbs)
            cause = f": {_without_params(message)}" if message else ""
            sentry_sdk.capture_message(f"{order.job} {outcome.replace('_', ' ')}{cause}", "error")


@contextmanager
def _sentry_scope(app: str, order: Order) -> Iterator["Scope"]:
    """What a handler sets on it reaches no other run."""
    import sentry_sdk

    facts = _facts(app, order)
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        scope.set_transaction_name(order.job, "task")
        scope.set_context("tickwheel", facts)
        for name in ("app", "job", "run_id", "attempt"):
            scope.set_tag(f"tickwheel.{name}", str(facts[name]))
        scope.add_event_processor(_keep_secrets)
        yield scope


def _drop_breadcrumbs(event: Any, hint: Any) -> Any:
    """Those of the executor's own thread have the command lines of scripts, and so their params."""
    event.pop("breadcrumbs", None)
    return event


def _mark_unhandled(event: Any, hint: Any) -> Any:
    for each in event.get("exception", {}).get("values", ())[-1:]:
        each["mechanism"] = {**(each.get("mechanism") or {}), "type": "tickwheel", "handled": False}
    return event


def _keep_secrets(event: Any, hint: Any) -> Any:
    """Sentry adds the command line, which may have the token, and local variables, which have the params."""
    import sentry_sdk

    if isinstance(extra := event.get("extra"), dict):
        extra.pop("sys.argv", None)
    options = sentry_sdk.get_client().options
    variables = (options.get("data_collection") or {}).get("stack_frame_variables")
    if options.get("send_default_pii") or isinstance(variables, dict):  # how releases 2 and 3 are asked for them
        return event
    if not event.get("type") and "exception" not in event:
        event.setdefault("threads", {"values": []})  # or `attach_stacktrace` adds frames and their variables after this
    for part in ("exception", "threads"):
        for each in event.get(part, {}).get("values", ()):
            if each.get("type") == Failure.__name__ and each.get("value"):
                each["value"] = _without_params(each["value"])
            for frame in (each.get("stacktrace") or {}).get("frames", ()):
                frame.pop("vars", None)
    return event


def record_span(app: str, run: Run) -> Iterator[None]:
    from opentelemetry import trace
    from opentelemetry.context import Context

    if (provider := _provider()) is None:
        yield
        return
    led_to = run._order.trace
    causes = [_span_context(text) for text in led_to.spans] if led_to else []
    parent = Context()
    if led_to and causes and not led_to.delayed:
        parent = trace.set_span_in_context(trace.NonRecordingSpan(causes[0]), parent)
    with _tracer(provider).start_as_current_span(
        run.job,
        parent,
        trace.SpanKind.CONSUMER,
        {f"tickwheel.{name}": value for name, value in _facts(app, run._order).items()},
        [trace.Link(cause) for cause in causes],
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        run._span, outcome = current_span(), "succeeded"
        try:
            yield
        except BaseException as error:
            outcome = "retry" if isinstance(error, Retry) else "failed"
            if outcome == "failed" and not run.cancelled:
                if isinstance(error, Failure):
                    span.set_status(trace.StatusCode.ERROR, _without_params(str(error)))
                else:
                    span.record_exception(error)
                    span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                span.set_attribute("error.type", type(error).__qualname__)
            raise
        finally:
            span.set_attribute("tickwheel.outcome", "stopped" if run.cancelled else outcome)


def _provider() -> "TracerProvider | None":
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return None
    provider: TracerProvider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider) else provider


@cache
def _tracer(provider: "TracerProvider") -> "Tracer":
    return provider.get_tracer("tickwheel")


def _span_context(traceparent: str) -> "SpanContext":
    from opentelemetry.trace import SpanContext, TraceFlags

    trace_id, span_id, flags = (int(part, 16) for part in traceparent.split("-")[1:])
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))
