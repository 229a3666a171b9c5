"""What the decorators take and give. Only type checkers read this."""

from collections.abc import Callable, Collection, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from tickwheel.executor.handlers import Isolation, RetryOn
from tickwheel.executor.run import Declared, Run
from tickwheel.executor.tasks import Task
from tickwheel.model.spellings import Schedule, Shared

P = ParamSpec("P")
A = TypeVar("A")
R = TypeVar("R")
Taken = TypeVar("Taken", contravariant=True)
Given = TypeVar("Given", covariant=True)
Later = Coroutine[Any, Any, R]
AnyHandler = TypeVar("AnyHandler", bound=Callable[Concatenate[Run, ...], Any] | Callable[[], Any])


class HandlerFields(TypedDict, total=False):
    concurrency: int | None
    isolation: Isolation | None
    retry_on: RetryOn | None


class TaskFields(HandlerFields, Shared, total=False):
    zone: str | ZoneInfo | None
    depends_on: str | Declared[Any] | Collection[str | Declared[Any]]
    for_each: str | Declared[Any] | None
    params: object


class JobFields(TaskFields, Schedule): ...


class PlainTask(Task[Taken, Given], Protocol[P, Taken, Given]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Given: ...


class AsyncTask(Task[Taken, Given], Protocol[P, Taken, Given]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Later[Given]: ...


class Declare(Protocol):
    """A handler takes the run and typed params, the run alone, or nothing."""

    @overload
    def __call__(self, f: Callable[Concatenate[Run, A, P], Later[R]], /) -> AsyncTask[Concatenate[Run, A, P], A, R]: ...
    @overload
    def __call__(self, f: Callable[Concatenate[Run, A, P], R], /) -> PlainTask[Concatenate[Run, A, P], A, R]: ...
    @overload
    def __call__(self, f: Callable[[Run], Later[R]], /) -> AsyncTask[[Run], object, R]: ...
    @overload
    def __call__(self, f: Callable[[Run], R], /) -> PlainTask[[Run], object, R]: ...
    @overload
    def __call__(self, f: Callable[[], Later[R]], /) -> AsyncTask[[], object, R]: ...
    @overload
    def __call__(self, f: Callable[[], R], /) -> PlainTask[[], object, R]: ...


class DeclareJob(Protocol):
    """Declare a job and its handler together. The fields are those of a jobs file and those of `handler`."""

    @overload
    def __call__(self, name: str | None = None, **fields: Unpack[JobFields]) -> Declare: ...
    @overload
    def __call__(self, f: Callable[Concatenate[Run, A, P], Later[R]], /) -> AsyncTask[Concatenate[Run, A, P], A, R]: ...
    @overload
    def __call__(self, f: Callable[Concatenate[Run, A, P], R], /) -> PlainTask[Concatenate[Run, A, P], A, R]: ...
    @overload
    def __call__(self, f: Callable[[Run], Later[R]], /) -> AsyncTask[[Run], object, R]: ...
    @overload
    def __call__(self, f: Callable[[Run], R], /) -> PlainTask[[Run], object, R]: ...
    @overload
    def __call__(self, f: Callable[[], Later[R]], /) -> AsyncTask[[], object, R]: ...
    @overload
    def __call__(self, f: Callable[[], R], /) -> PlainTask[[], object, R]: ...


class DeclareTask(Protocol):
    """Declare a job that has no schedule, and whose runs may go side by side. It runs when it is triggered."""

    @overload
    def __call__(self, name: str | None = None, **fields: Unpack[TaskFields]) -> Declare: ...
    @overload
    def __call__(self, f: Callable[Concatenate[Run, A, P], Later[R]], /) -> AsyncTask[Concatenate[Run, A, P], A, R]: ...
    @overload
    def __call__(self, f: Callable[Concatenate[Run, A, P], R], /) -> PlainTask[Concatenate[Run, A, P], A, R]: ...
    @overload
    def __call__(self, f: Callable[[Run], Later[R]], /) -> AsyncTask[[Run], object, R]: ...
    @overload
    def __call__(self, f: Callable[[Run], R], /) -> PlainTask[[Run], object, R]: ...
    @overload
    def __call__(self, f: Callable[[], Later[R]], /) -> AsyncTask[[], object, R]: ...
    @overload
    def __call__(self, f: Callable[[], R], /) -> PlainTask[[], object, R]: ...
