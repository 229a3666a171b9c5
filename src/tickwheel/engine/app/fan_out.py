"""A shard for each item of a list. A long list gets its runs in portions, so that no commit grows with it.

Such a fire begins with its last shard alone. That run keeps the fire open, and waits until all the others are made.
If it is killed or skipped before, it stands for them too.
"""

from collections.abc import Iterable

import msgspec

from tickwheel.engine.app import lifecycle
from tickwheel.engine.app.reads import ItemsWanted, Mail
from tickwheel.engine.app.state import AppState, FanOut
from tickwheel.engine.state import ENDED, SENDING, Fire, Run
from tickwheel.errors import Invalid
from tickwheel.model.apps import LinkKind, link_of
from tickwheel.model.fields import MAX_PARAMS_CHARS
from tickwheel.model.jobs import MAX_ITEMS
from tickwheel.model.runs import Reason
from tickwheel.model.values import excerpt
from tickwheel.store.runs.ledger import RunRow
from tickwheel.store.runs.results import json_of

PORTION = 2000
"""Of one fan-out, so many runs are made before they can be sent."""
CROWDED_APP = 200_000
"""With so many open runs, portions are a twentieth as large."""


def items_of(source: RunRow, mail: Mail) -> list[str]:
    """The JSON of each item that a parent's run returned. Raises `Invalid` with the end of a sentence about it."""
    if source.shard_total != 1:
        raise Invalid(f"ran as {source.shard_total} shards; let a job between them join those into one list")
    try:
        text = json_of(source, mail.long_results)
    except Invalid as error:
        raise Invalid(f"has no result: {error}") from None
    is_xxl = link_of(source.executor or "") is LinkKind.XXL
    try:
        if is_xxl:  # its result is a text, which has the list
            text = source.message if text is None else msgspec.json.decode(text, type=str)
        items = msgspec.json.decode((text or "").lstrip("\ufeff"), type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):
        what = "nothing" if source.message is None else excerpt(source.message)
        looks_like_one = not is_xxl and (source.message or "").startswith("[")
        hint = " but a text; an executor of 0.1.0 returns only texts" if looks_like_one else ""
        raise Invalid(f"returned {what}, which is not a {'JSON array' if is_xxl else 'list'}{hint}") from None
    if len(items) > MAX_ITEMS:
        raise Invalid(f"returned a list that is too long: {len(items):,} items, and the limit is {MAX_ITEMS:,}")
    texts = [bytes(item).decode() for item in items]
    if max(map(len, texts), default=0) > MAX_PARAMS_CHARS:
        index = next(index for index, item in enumerate(texts) if len(item) > MAX_PARAMS_CHARS)
        raise Invalid(f"returned a list whose item {index} is longer than the limit of {MAX_PARAMS_CHARS:,} characters")
    return texts


def first_runs(fire: Fire, items: list[str], ready: int, earlier_attempts: int) -> list[Run]:
    if len(items) > PORTION:
        fire.inputs = msgspec.structs.replace(fire.inputs, in_portions=True)
        # The record of an earlier verdict has the index 0, and would go on counting if that shard never got a run.
        return _runs(fire, items, [0] * bool(earlier_attempts) + [len(items) - 1], ready, earlier_attempts)
    return _runs(fire, items, range(len(items)), ready, earlier_attempts)


def _runs(fire: Fire, items: list[str], shards: Iterable[int], ready: int, earlier_attempts: int) -> list[Run]:
    runs = [Run(fire, ready, shard, len(items), earlier_attempts + 1) for shard in shards]
    for run in runs:
        run.params, run.uncounted = items[run.shard], earlier_attempts
    return runs


def wait_for_earlier_items(app: AppState, last: Run) -> None:
    """It is the fire's turn, and this is its last shard."""
    lifecycle.wait(app, last, Reason.EARLIER_ITEMS)
    fan_out = app.fan_outs.get(last.fire)
    if fan_out is None or fan_out.last is not last:
        app.fan_outs[last.fire] = FanOut(last)
        app.items_to_read[last.fire] = None


def wanted(app: AppState) -> ItemsWanted | None:
    fire = next(iter(app.items_to_read), None)
    if fire is None:
        return None
    return ItemsWanted(fire.job.id, fire.due, fire.key, app.fan_outs[fire].last.total, fire.inputs.items_from or 0)


def take_items(app: AppState, read: ItemsWanted, made: int, mail: Mail) -> Run | None:
    """Returns the last shard if the list is no longer there."""
    fire = next((each for each in app.items_to_read if (each.job.id, each.due, each.key) == read[:3]), None)
    if fire is None:
        return None
    del app.items_to_read[fire]
    fan_out = app.fan_outs[fire]
    try:
        fan_out.items, fan_out.made = items_of(mail.runs[read.source_id], mail), made
    except (KeyError, Invalid):
        return app.fan_outs.pop(fire).last
    _go_on(app, fire, fan_out)
    return None


def go_on(app: AppState) -> None:
    """Call it once after each commit, so that each makes one portion at most."""
    for fire, fan_out in list(app.fan_outs.items()):
        _go_on(app, fire, fan_out)


def _go_on(app: AppState, fire: Fire, fan_out: FanOut) -> None:
    last, items = fan_out.last, fan_out.items
    if last.phase >= ENDED:
        del app.fan_outs[fire]
        app.items_to_read.pop(fire, None)
        return
    if items is None or last.wait_reason is not Reason.EARLIER_ITEMS:
        return
    fan_out.unsent = [run for run in fan_out.unsent if run.phase < SENDING]
    portion = PORTION if len(app.runs) < CROWDED_APP else max(PORTION // 20, 1)
    if len(fan_out.unsent) > portion // 2:
        return
    still_there = [run for run in fire.runs if run.phase < ENDED or run.batch > app.committed]
    fire.begun |= len(still_there) < len(fire.runs)
    fire.runs = still_there
    shards = range(fan_out.made, min(fan_out.made + portion - len(fan_out.unsent), last.shard))
    for run in (runs := _runs(fire, items, shards, app.now, last.uncounted)):
        lifecycle.create(app, run)
    fan_out.unsent += runs
    fan_out.made = shards.stop
    app.to_place += runs
    if fan_out.made >= last.shard:
        del app.fan_outs[fire]
        fire.is_whole, last.ready = True, app.now
        app.to_place.append(last)
