"""What happens when Django is set up."""

from typing import Any

from django.apps import AppConfig
from django.core import checks

from tickwheel.django.discovery import find_jobs
from tickwheel.django.project import get_executor
from tickwheel.errors import Invalid
from tickwheel.executor.settings import read_settings


class TickwheelConfig(AppConfig):
    name = "tickwheel.django"
    label = "tickwheel"
    _has_searched = False

    def ready(self) -> None:
        checks.register(check_project, "tickwheel")
        if not TickwheelConfig._has_searched:  # a test that changes INSTALLED_APPS makes every app ready again
            TickwheelConfig._has_searched = True
            find_jobs()


def check_project(**_: Any) -> list[checks.CheckMessage]:
    """Needs no server and no token."""
    from tickwheel import testing

    executor, errors = get_executor(), []
    try:
        read_settings(executor.options)
    except Invalid as error:
        errors.append(checks.Error(f"a setting of the executor is wrong: {error}", id="tickwheel.E001"))
    try:
        testing.check(executor)
    except Invalid as error:
        errors += [checks.Error(line, id="tickwheel.E002") for line in str(error).splitlines()]
    return errors
