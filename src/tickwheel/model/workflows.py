"""How a fire has ended, as the jobs that depend on it see it."""

from collections.abc import Sequence
from enum import Enum, auto

from tickwheel.model.runs import OPEN, Attempt, Detail, Reason, State, counting_runs

PARENT_REASONS = (Reason.PARENT_FAILED, Reason.PARENT_SUCCEEDED, Reason.PARENT_SKIPPED, Detail.UNDECIDED)


class Ending(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    BLOCKED = auto()
    """It did not run because of how a job before it ended."""
    SKIPPED = auto()
    """It was not meant to run this time, or not all of it: a holiday, an overlap, a pause."""


def ending_of(runs: Sequence[Attempt]) -> Ending | None:
    """None while the fire has not ended, or has not begun."""
    if not runs or any(run.state in OPEN or run.state == Detail.DEFERRED for run in runs):
        return None
    counting = counting_runs(runs)
    if any(run.reason == Detail.UNDECIDED for run in counting):
        return None
    states = {run.state for run in counting}
    if states == {State.SUCCEEDED}:
        return Ending.SUCCEEDED
    if states - {State.SUCCEEDED, State.SKIPPED}:
        return Ending.FAILED
    is_blocked = all(run.reason in (Reason.PARENT_FAILED, Reason.PARENT_SUCCEEDED) for run in counting)
    return Ending.BLOCKED if is_blocked else Ending.SKIPPED
