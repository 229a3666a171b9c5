"""Finds the `Executor` that `MODULE:ATTRIBUTE` names."""

import importlib
import os
import sys

from tickwheel.errors import Invalid
from tickwheel.executor.api import Executor


def set_up_django(settings_module: str | None = None) -> None:
    """A worker process passes no module: it inherits DJANGO_SETTINGS_MODULE from the executor."""
    if settings_module:
        os.environ["DJANGO_SETTINGS_MODULE"] = settings_module
    try:
        import django

        django.setup()
    except ModuleNotFoundError as error:
        raise Invalid(f"cannot set Django up: {error}") from None


def load_executor(target: str) -> Executor:
    module_name, _, attribute = target.partition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(module_name.split(".")):
        raise Invalid(f"{target!r} names no module; write MODULE:ATTRIBUTE, such as jobs:executor")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # one of the module's own imports, which its traceback shows best
        raise Invalid(f"there is no module {module_name!r} in {sys.path[0]} or among the installed packages") from None
    executor = getattr(module, attribute or "executor", None)
    if not isinstance(executor, Executor):
        found = [name for name, value in vars(module).items() if isinstance(value, Executor)]
        advice = f"did you mean {module_name}:{found[0]}?" if found else 'add executor = Executor("your-app") to it'
        raise Invalid(f"{module_name} has no Executor named {attribute or 'executor'!r}; {advice}")
    return executor
