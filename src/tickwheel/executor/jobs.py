"""`Jobs`: the decorators with which a program, or one module of it, declares its handlers and jobs."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack, overload

from tickwheel.errors import Invalid
from tickwheel.executor.handlers import Handler
from tickwheel.executor.server import Access, Server
from tickwheel.executor.settings import Options, read_settings
from tickwheel.executor.tasks import as_task
from tickwheel.executor.values import params_text
from tickwheel.model.values import format_duration

if TYPE_CHECKING:
    from tickwheel.executor.signatures import AnyHandler, DeclareJob, DeclareTask, HandlerFields


class Jobs:
    """Declarations for an executor to `include`. With `app`, its tasks can be triggered without that executor."""

    def __init__(self, app: str = "") -> None:
        self.app = app.strip()
        self.handlers: dict[str, Handler] = {}
        self.jobs: list[dict[str, Any]] = []
        self.options: Options = {}
        self.server = Server(self.app, self._access)
        self._included_in: Jobs | None = None

    @overload
    def handler(self, name: "AnyHandler", /) -> "AnyHandler": ...
    @overload
    def handler(
        self, name: str | None = None, **how: "Unpack[HandlerFields]"
    ) -> "Callable[[AnyHandler], AnyHandler]": ...
    def handler(self, name: Any = None, **how: Any) -> Any:
        """Offer a function under `name`, by default its own. At most `concurrency` of its runs go on at once here.

        With `retry_on`, any other exception fails the run for good.
        """

        def register(function: Callable[..., Any]) -> Callable[..., Any]:
            self._add(Handler(name or function.__name__, function, **how), None)
            return function

        return self.handler()(name) if callable(name) else register

    def _job(self, name: Any = None, **fields: Any) -> Any:
        """Declare a job and its handler together. `fields` are those of a jobs file and those of `handler`."""
        if callable(name):
            return self._job(**fields)(name)
        if taken := fields.keys() & {"app", "handler", "script"}:
            raise Invalid(f"a job in code takes no {min(taken)}: it runs the decorated function in the executor's app")
        how = {key: fields.pop(key, None) for key in ("concurrency", "isolation", "retry_on", "is_task")}

        def register(function: Callable[..., Any]) -> object:
            handler = Handler(name or function.__name__, function, **how)
            given = {key: _declared(handler.name, key, value) for key, value in fields.items() if value is not None}
            entry = {"name": handler.name, "handler": handler.name, **given}
            self._add(handler, entry)
            return as_task(lambda: self._outermost.server, handler, entry)

        return register

    def _task(self, name: Any = None, **fields: Any) -> Any:
        """Declare a job that has no schedule, and whose runs may go side by side. It runs when it is triggered."""
        if taken := fields.keys() & {"cron", "every", "fixed_delay", "at", "overlap"}:
            raise Invalid(f"a task takes no {min(taken)}; declare it with @executor.job, which can be triggered too")
        return self._job(name, overlap="allow", is_task=True, **fields)

    if TYPE_CHECKING:
        job: DeclareJob
        task: DeclareTask
    else:
        job, task = _job, _task

    def include(self, *parts: "Jobs") -> None:
        """Take on what these have declared, and what they declare later."""
        for part in parts:
            if not isinstance(part, Jobs) or type(part) is not Jobs or part is self._outermost:
                raise Invalid(f"include takes another module's Jobs(), not {part!r}")
            if part._outermost is self._outermost:
                continue
            if part._included_in is not None:
                raise Invalid("these jobs are included elsewhere already; each Jobs() belongs to one executor")
            if part.app and self.app and part.app != self.app:
                raise Invalid(f"these jobs are of app {part.app!r}, and cannot be included in {self.app!r}")
            entries = {entry["name"]: entry for entry in part.jobs}
            for name, handler in part.handlers.items():
                self._add(handler, entries.get(name))
            part._included_in = self

    @property
    def _outermost(self) -> "Jobs":
        return self if self._included_in is None else self._included_in._outermost

    def _access(self) -> Access:
        if not self.app:
            raise Invalid('these jobs have no app; include them in an executor first, or write Jobs("your-app")')
        settings = read_settings(self.options)
        return Access(settings.server, settings.token)

    def _add(self, handler: Handler, entry: dict[str, Any] | None) -> None:
        if (other := self.handlers.get(handler.name)) is not None:
            modules = " and ".join({str(getattr(each.function, "__module__", None)): 0 for each in (other, handler)})
            raise Invalid(f"there are two handlers named {handler.name!r}, in {modules}; give one of them another name")
        if handler.name in ("command", "http") or handler.name.startswith("script:"):
            raise Invalid(f"{handler.name!r} is the name of a built-in handler; choose another")
        if self._included_in is not None:
            self._included_in._add(handler, entry)
        self.handlers[handler.name] = handler
        self.jobs += [entry] if entry else []


def _declared(job: str, field: str, value: object) -> object:
    import msgspec

    try:
        if field == "params":
            return params_text(value)
        if field in ("depends_on", "for_each"):
            value = _job_names(value)
        # Every process of one version must declare the same, and a set's order differs between processes.
        value = getattr(value, "key", value) if field == "zone" else _with_durations(value)
        return msgspec.to_builtins(value, order="deterministic")
    except (TypeError, ValueError) as error:
        raise Invalid(f"job {job!r}: {field}: {error}") from None


def _job_names(value: object) -> object:
    """A parent may be given as its decorated function."""
    if isinstance(value, Iterable) and not isinstance(value, str | dict):
        names: list[Any] = [getattr(each, "job_name", each) for each in value]
        return sorted(names) if isinstance(value, set | frozenset) else names
    return getattr(value, "job_name", value)


def _with_durations(value: object) -> object:
    if isinstance(value, timedelta):
        return format_duration(value) if value >= timedelta(0) else value.total_seconds()
    fields = value if isinstance(value, dict) else None
    if hasattr(value, "__dataclass_fields__"):
        fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
    return value if fields is None else {name: _with_durations(each) for name, each in fields.items()}
