"""The caller's span, if the application traces with OpenTelemetry."""

import sys


def current_span() -> str | None:
    """As a W3C traceparent."""
    get_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_span is None or not (span := get_span().get_span_context()).is_valid:
        return None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"


def span_header() -> dict[str, str]:
    return {"traceparent": span} if (span := current_span()) else {}
