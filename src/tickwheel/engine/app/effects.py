"""What an app leaves for others to do after an event. Rows to write are left in its `Changes`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from tickwheel.engine.executors.base import Executor, Question
from tickwheel.engine.executors.xxl import XxlExecutor
from tickwheel.engine.state import Job, Run

Waiter = Callable[[bool], None]
"""Somebody who waits for a commit. It is called with whether that is known to have happened."""


class Dial(NamedTuple):
    """Open a link to it."""

    executor: XxlExecutor


class HangUp(NamedTuple):
    executor: Executor


class Stop(NamedTuple):
    """Tell the executor to stop the run, for its `stop_reason`."""

    executor: Executor
    run: Run


class Ask(NamedTuple):
    """The answer comes back as the event `answered`."""

    executor: Executor
    question: Question
    job: Job
    to_route: Run | None
    """The run that waits for the answer."""
    sent: tuple[Run, ...] = ()
    """Or the runs of which we want to know whether it still has them."""


class NativeExecutorLeft(NamedTuple):
    """It is stored that one has, so the jobs that only its code declared may be over."""

    app_id: int


class XxlRunFailed(NamedTuple):
    """It is stored that a run failed or timed out there, so its log is worth a copy."""

    address: str
    run_id: int


Notice = NativeExecutorLeft | XxlRunFailed
"""News for the services."""
Effect = Dial | HangUp | Stop | Ask | Notice


@dataclass(slots=True)
class Effects:
    to_wake: dict[Executor, None] = field(default_factory=dict)
    """Executors that have runs to take from their lanes."""
    others: list[Effect] = field(default_factory=list)
    urgent: bool = False
    """Something waits for the next read or commit, which should therefore begin at once."""
