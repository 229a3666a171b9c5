"""An executor's settings. A flag beats the code, the code beats a `TICKWHEEL_` variable, and that beats the default."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict
from urllib.parse import urlsplit

from tickwheel.dev_access import find_dev
from tickwheel.errors import Invalid
from tickwheel.executor.handlers import Isolation
from tickwheel.model.values import excerpt, parse_duration


class Options(TypedDict, total=False):
    """What `Executor(...)` takes. `docs/executors.md` explains each."""

    server: str | None
    token: str | None
    name: str | None
    concurrency: int | None
    processes: int | None
    threads: int | None
    isolation: Isolation | None
    drain_timeout: float | str | None
    stop_grace: float | str | None
    worker_idle: float | str | None
    worker_memory_mb: int | None
    liveness_file: str | os.PathLike[str] | None
    allow: str | Iterable[str] | None
    django: bool | None
    import_as: str | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    server: tuple[str, ...] = ("http://127.0.0.1:8080",)
    token: str = field(default="", repr=False)
    name: str = field(default_factory=lambda: os.uname().nodename)
    concurrency: int = 4096
    processes: int = 64
    threads: int = 256
    isolation: Isolation | None = None
    drain_timeout: float = 25
    stop_grace: float = 2
    worker_idle: float = 300
    worker_memory_mb: int | None = None
    liveness_file: str | None = None
    allow: tuple[str, ...] = ()
    django: bool = False
    import_as: str | None = None


def _words(value: str | Iterable[str]) -> tuple[str, ...]:
    return tuple((value if isinstance(value, str) else ",".join(value)).replace(",", " ").split())


def _servers(value: str) -> tuple[str, ...]:
    if any("@" in url or "?" in url for url in _words(value)):  # first, since later errors quote the URL
        raise Invalid("the URL holds a user name or password, or a query; an executor signs in with its token alone")
    for url in _words(value) or ("",):
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise Invalid(f"{excerpt(url)} is not a server's URL; write it like http://10.0.0.5:8080")
    return _words(value)


def _token(value: str) -> str:
    if not re.fullmatch(r"[!-~]+", value.strip()):
        raise Invalid("a token is ASCII characters without spaces")
    return value.strip()


def _count(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", str(value).strip()):
        raise Invalid(f"{excerpt(value)} is not a whole number from 1")
    return int(str(value))


def _seconds(value: object) -> float:
    return parse_duration(value).total_seconds()


def _isolation(value: str) -> str:
    if value not in ("process", "thread"):
        raise Invalid(f"{excerpt(value)} is neither process nor thread")
    return value


_READERS: dict[str, Callable[[Any], object]] = {
    "server": _servers,
    "token": _token,
    "name": str.strip,
    "concurrency": _count,
    "processes": _count,
    "threads": _count,
    "isolation": _isolation,
    "drain_timeout": _seconds,
    "stop_grace": _seconds,
    "worker_idle": _seconds,
    "worker_memory_mb": _count,
    "liveness_file": os.path.abspath,
    "allow": _words,
}


def read_settings(*layers: Mapping[str, object]) -> Settings:
    """Later layers win. None stands for "not given"."""
    variables = {name: os.environ.get(f"TICKWHEEL_{name.upper()}") or None for name in _READERS}
    values: dict[str, Any] = {
        name: value for layer in (variables, *layers) for name, value in layer.items() if value is not None
    }
    if "token" not in values and (dev := find_dev(values.get("server"))):
        values |= {"server": dev.url, "token": dev.app_token}
    for name in values.keys() & _READERS.keys():
        try:
            values[name] = _READERS[name](values[name])
        except ValueError as error:
            raise Invalid(f"{name}: {error}") from None
        except (TypeError, AttributeError):
            raise Invalid(f"{name}: write it as text; it is of the type {type(values[name]).__name__}") from None
    return Settings(**values)
