"""What handlers have returned."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from pydantic_core import from_json
from sqlalchemy import select

from tickwheel.errors import Invalid
from tickwheel.model.runs import State
from tickwheel.model.values import SHORT_TEXT_CHARS
from tickwheel.store import tables
from tickwheel.store.runs.ledger import RunRow
from tickwheel.store.sql.database import Tx, chunks

_part = tables.result_parts.c


async def long_results(tx: Tx, runs: Collection[RunRow]) -> dict[int, str]:
    """By run, the JSON of those results that are stored in parts."""
    app_of = {run.id: run.app_id for run in runs if run.result_chars}
    parts = defaultdict(list)
    for ids in chunks(app_of):
        for run_id, app_id, _, text in sorted(await tx.all(select(tables.result_parts).where(_part.run_id.in_(ids)))):
            if app_id == app_of[run_id]:
                parts[run_id].append(text)
    return {run_id: "".join(texts) for run_id, texts in parts.items()}


def json_of(run: RunRow, long: Mapping[int, str]) -> str | None:
    """The run's result. None if that is its message. Raises `Invalid` if it had one that is not there."""
    if run.result_error is not None:
        raise Invalid(run.result_error)
    if run.result_chars:
        if len(long.get(run.id, "")) != run.result_chars:
            raise Invalid("its executor sent only a part of its result")
        return long[run.id]
    if run.result is None and len(run.message or "") > SHORT_TEXT_CHARS:
        raise Invalid("its executor sent only a message, which may have been cut; upgrade the executor")
    return run.result


def value_of(run: RunRow, long: Mapping[int, str]) -> Any:
    """Raises `Invalid` as `json_of` does."""
    if run.state != State.SUCCEEDED:
        return None
    text = json_of(run, long)
    try:
        return run.message if text is None else from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Invalid(f"its result is not JSON: {error}") from None
