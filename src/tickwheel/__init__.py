"""Tickwheel: a distributed job scheduler."""

from tickwheel.executor import Executor, Run

__all__ = ["Executor", "Run"]
