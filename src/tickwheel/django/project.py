"""The `TICKWHEEL` setting, and the project's one executor."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from tickwheel.errors import Invalid
from tickwheel.executor import Executor
from tickwheel.executor.settings import Options

TARGET = "tickwheel.django:executor"
"""Where the commands and worker processes import the executor from."""

_OPTIONS = [name.upper() for name in Options.__annotations__ if name not in ("django", "import_as")]
_MODULE_LISTS = ("MODULES", "SKIP")


def refuse_unknown_keys(where: str, given: object, known: list[str]) -> None:
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{where} must be a dict, not a {type(given).__name__}")
    for key in given:
        if key not in known:
            raise ImproperlyConfigured(f"{where} has no key {key!r}; it has {', '.join(known)}")


def read_setting() -> Mapping[str, Any]:
    setting: Mapping[str, Any] = getattr(settings, "TICKWHEEL", {})
    refuse_unknown_keys("the setting TICKWHEEL", setting, ["APP", *_MODULE_LISTS, *_OPTIONS])
    if not isinstance(setting.get("APP"), str) or not setting["APP"].strip():
        raise ImproperlyConfigured('the settings must name the Tickwheel app, as in TICKWHEEL = {"APP": "shop"}')
    for key in _MODULE_LISTS:
        names = setting.get(key, [])
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise ImproperlyConfigured(f'TICKWHEEL["{key}"] must be a list of modules, such as ["shop.emails"]')
    return setting


@cache
def get_executor() -> Executor:
    """It has the project's jobs once Django is set up."""
    if not apps.apps_ready:
        raise Invalid("Django is not set up yet; call django.setup() first, or give the command --django SETTINGS")
    if not apps.is_installed("tickwheel.django"):
        raise ImproperlyConfigured('add "tickwheel.django" to INSTALLED_APPS')
    setting = read_setting()
    options = {key.lower(): setting[key] for key in _OPTIONS if key in setting}
    return Executor(setting["APP"], django=True, **options)
