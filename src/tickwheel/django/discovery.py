"""Finds the jobs and tasks of the installed apps. Every process of the project must find the same ones."""

import sys
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string, module_has_submodule

from tickwheel.django.project import get_executor, read_setting
from tickwheel.errors import Invalid
from tickwheel.executor import Jobs


def find_jobs() -> None:
    executor = get_executor()
    uses_backend = _uses_backend()
    for module in _modules(("jobs", "tasks") if uses_backend else ("jobs",)):
        try:
            for value in list(vars(module).values()):
                # Not isinstance, which would wake a lazy object by asking for its class.
                if type(value) is Jobs:
                    whole = value._outermost  # one `Jobs` may include another
                    executor.include(whole if type(whole) is Jobs else value)
            if uses_backend:
                from tickwheel.django.backend.core import declare_tasks_of

                declare_tasks_of(module)
        except Invalid as error:
            raise ImproperlyConfigured(f"{module.__name__}: {error}") from None


def _uses_backend() -> bool:
    """Other task queues have their own `tasks.py`, which a project without the backend has no reason to import."""
    for entry in getattr(settings, "TASKS", {}).values():
        if getattr(import_string(entry["BACKEND"]), "is_tickwheel", False):
            return True
    return False


def _modules(kinds: tuple[str, ...]) -> Iterator[ModuleType]:
    """Of a package, also the modules inside that it has imported."""
    setting = read_setting()
    names = [
        f"{app.name}.{kind}"
        for app in apps.get_app_configs()
        for kind in kinds
        if module_has_submodule(app.module, kind)
    ]
    for name in dict.fromkeys([*names, *setting.get("MODULES", ())]):
        if name not in setting.get("SKIP", ()):
            yield import_module(name)
            yield from [sys.modules[inner] for inner in sorted(sys.modules.copy()) if inner.startswith(f"{name}.")]
