"""Whether a job starts now that one of its parents has ended. It is decided from rows, by the child's own leader.

The fires of one workflow share their root's due time and key, so a join can never pair yesterday's with today's.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tickwheel.engine.state import Inputs, Job
from tickwheel.model.jobs import DependsMode, DependsState, parent_of
from tickwheel.model.runs import OPEN, SCHEDULED_ROOT, Reason, State, deciding_runs, workflow_keys
from tickwheel.store.runs import history
from tickwheel.store.runs.inbox import ParentEnded
from tickwheel.store.runs.ledger import RunRow
from tickwheel.store.sql.database import Tx

MAX_PARENT_CHARS = 64_000


class Ending(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    BLOCKED = auto()
    """It did not run because of how a job before it ended."""
    SKIPPED = auto()
    """It was not meant to run this time: a holiday, an overlap, a pause."""


_MEETS = {
    DependsState.SUCCEEDED: {Ending.SUCCEEDED},
    DependsState.FAILED: {Ending.FAILED},
    DependsState.ENDED: {Ending.SUCCEEDED, Ending.FAILED, Ending.BLOCKED},
}
_BLOCKING = (Reason.PARENT_FAILED, Reason.PARENT_SUCCEEDED)


@dataclass(frozen=True, slots=True)
class Verdict:
    key: int
    attempt: int
    inputs: Inputs
    skip: tuple[Reason, str] | None


def ending_of(rows: Sequence[RunRow]) -> Ending | None:
    """None while the fire has not ended, or has not begun."""
    last = deciding_runs(rows)
    if not last or any(row.state in OPEN for row in rows):
        return None
    if all(row.state == State.SUCCEEDED for row in last):
        return Ending.SUCCEEDED
    if all(row.state == State.SKIPPED and row.attempt == 1 for row in last):
        return Ending.BLOCKED if last[0].reason in _BLOCKING else Ending.SKIPPED
    return Ending.FAILED


def key_after(key: int, parent: str) -> int:
    """`each` makes a fire of its own for each parent. The key's upper part, which says when it was asked for, stays."""
    return key >> 20 << 20 | zlib.crc32(f"{key} {parent}".encode()) & 0xFFFFF | 2


Asked = set[tuple[int, int, int]]


async def decide(tx: Tx, job: Job, note: ParentEnded, asked: Asked) -> Verdict | None:
    """None when there is nothing to do yet, or nothing more. `asked` has the fires decided in this read already."""
    spec = job.plan.spec
    parents = [parent_of(name, job.app.name) for name in spec.depends_on]
    if job.deleted or tuple(note.parent.split("/")) not in parents:
        return None
    key = note.fire_key or SCHEDULED_ROOT
    if spec.depends_mode is DependsMode.EACH:
        key = key_after(key, note.parent)
        parents = [parent for parent in parents if "/".join(parent) == note.parent]
    if (job.id, note.due_at, key) in asked:
        return None  # parents that ended together lead to the same verdict
    asked.add((job.id, note.due_at, key))
    fires = await history.fires_of(tx, parents, note.due_at, workflow_keys(note.fire_key))
    endings = {"/".join(parent): ending_of(rows) for parent, rows in fires.items()}
    met = [name for name, ending in endings.items() if ending in _MEETS[spec.depends_state]]
    unmet = [(name, ending) for name, ending in endings.items() if ending is not None and name not in met]

    needed = len(parents) if spec.depends_mode is DependsMode.ALL else 1
    skip = None
    if len(met) < needed:
        if len(parents) - len(unmet) >= needed:
            return None
        skip = _why_not(*max(unmet, key=lambda each: each[1] is not Ending.SKIPPED))

    own = [named.run for named in await history.fire(tx, job.id, note.due_at, key)]
    if own and (skip or ending_of(own) is not Ending.BLOCKED):
        return None  # only a step that a parent held back is taken up again, when that parent is mended
    messages = {
        name if app == job.app.name else f"{app}/{name}": _message(rows)[: MAX_PARENT_CHARS // len(fires)]
        for (app, name), rows in fires.items()
        if endings[f"{app}/{name}"] is not None
    }
    held_back = max((row.attempt for row in own), default=0)
    return Verdict(key, held_back + 1, Inputs(parents=messages, held_back=held_back), skip)


def _why_not(parent: str, ending: Ending) -> tuple[Reason, str]:
    if ending is Ending.SKIPPED:
        return Reason.PARENT_SKIPPED, f"{parent} was skipped"
    if ending is Ending.SUCCEEDED:
        return Reason.PARENT_SUCCEEDED, f"{parent} succeeded"
    return Reason.PARENT_FAILED, f"{parent} failed" if ending is Ending.FAILED else f"{parent} did not run"


def _message(rows: Sequence[RunRow]) -> str:
    return "\n".join(row.message for row in deciding_runs(rows) if row.message)
