"""Tickwheel: a distributed job scheduler."""

from tickwheel.errors import Fail, Retry, RunFailed
from tickwheel.executor import Executor, Run

__all__ = ["Executor", "Fail", "Retry", "Run", "RunFailed"]
