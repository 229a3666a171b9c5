"""What an executor and its worker processes send each other, apart from the orders of `wire`."""

from msgspec import Struct

from tickwheel.executor.handlers import Ending


class Brief(Struct):
    """What a worker is told when it starts. `socket` and `output` are file descriptors that it inherits."""

    target: str
    path: list[str]
    django: bool
    memory_mb: int | None
    socket: int
    output: int


class Ready(Struct, tag=True, array_like=True):
    error: str | None = None


class Progress(Struct, tag=True, array_like=True):
    run: int
    fraction: float


class Done(Struct, tag=True, array_like=True):
    ending: Ending
