"""Tests a program's handlers, declarations and triggers, with no server."""

from tickwheel.testing.calls import Result, RunFields, call, call_async
from tickwheel.testing.declared import check, due_times
from tickwheel.testing.triggers import Triggered, Triggers, capture

__all__ = ["Result", "RunFields", "Triggered", "Triggers", "call", "call_async", "capture", "check", "due_times"]
