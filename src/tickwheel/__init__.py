"""Tickwheel: a distributed job scheduler."""

from tickwheel.errors import Fail, Retry, RunFailed
from tickwheel.executor import Executor, Jobs, Run

__all__ = ["Executor", "Fail", "Jobs", "Retry", "Run", "RunFailed"]
