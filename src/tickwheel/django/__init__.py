"""Tickwheel as a Django app. Put "tickwheel.django" in INSTALLED_APPS; `docs/django.md` has the rest."""

from typing import TYPE_CHECKING

from tickwheel.django.commit import Pending, on_commit, trigger_failed
from tickwheel.django.project import get_executor
from tickwheel.executor import Executor

__all__ = ["Pending", "executor", "on_commit", "trigger_failed"]

executor: Executor
"""The project's. It is made when it is first asked for, since Django imports this module before it is set up."""

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Executor:
        if name == "executor":
            return get_executor()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
