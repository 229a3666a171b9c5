"""What handlers return, on its way to the database."""

import msgspec

from tickwheel import wire
from tickwheel.engine.app import journal
from tickwheel.engine.app.state import AppState
from tickwheel.engine.state import Run
from tickwheel.model.traces import read_traceparent
from tickwheel.model.values import MAX_RESULT_CHARS, SHORT_TEXT_CHARS, clean_message, storable

MAX_XXL_RESULT_CHARS = 1_000_000


def keep(app: AppState, run: Run, value: wire.Value) -> None:
    """Call it as the run's ending is recorded."""
    if value.error is not None:
        run.value = wire.Value(error=clean_message(value.error))
    elif (value.chars or 0) > MAX_RESULT_CHARS:
        run.value = wire.Value(error=f"its result is longer than the limit of {MAX_RESULT_CHARS:,} characters")
    elif value.json is None:
        run.value = value
    elif len(text := storable(value.json)) <= wire.SHORT_RESULT_CHARS:
        run.value = wire.Value(text)
    else:
        run.value = wire.Value(chars=len(text))
        for start in range(0, len(text), wire.MAX_CHUNK_CHARS):
            journal.changes(app).result_parts[run.id, start] = text[start : start + wire.MAX_CHUNK_CHARS]


def keep_span(run: Run, span: str | None) -> None:
    """Call it as the run's ending is recorded. Only the runs that follow it have a use for it."""
    if run.fire.job.children:
        run.span = read_traceparent(span)


def of_xxl_message(message: str | None) -> wire.Value | None:
    """An XXL executor's result is its message. One that may be cut as a message is kept whole as well."""
    if message is None or len(message) <= SHORT_TEXT_CHARS:
        return None
    if len(message) > MAX_XXL_RESULT_CHARS:
        return wire.Value(error=f"its message is longer than the limit of {MAX_XXL_RESULT_CHARS:,} characters")
    return wire.Value(msgspec.json.encode(storable(message)).decode())
