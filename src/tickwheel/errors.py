"""Every exception that Tickwheel raises on purpose. Its text names the cause and, where there is one, the way out."""

from datetime import timedelta


class TickwheelError(Exception):
    status = 500
    """The HTTP status that the API answers with."""


class Invalid(TickwheelError, ValueError):
    """The input breaks a rule. Nothing was changed."""

    status = 422


class Unauthorized(TickwheelError):
    """The token is missing or unknown."""

    status = 401


class Forbidden(TickwheelError):
    """The token is known, but may not do this."""

    status = 403


class NotFound(TickwheelError):
    status = 404


class Conflict(TickwheelError):
    """The request is well formed, but does not fit the present state."""

    status = 409


class TooLarge(TickwheelError):
    status = 413


class Throttled(TickwheelError):
    status = 429


class Unavailable(TickwheelError):
    """The database, a node or an executor cannot be reached. Trying again may help."""

    status = 503


class RunFailed(TickwheelError):
    """A run that was waited for did not succeed, or its result cannot be read."""


class Fail(TickwheelError):
    """Raised by a handler: the run fails with this message, and is not retried."""


class Retry(TickwheelError):
    """Raised by a handler: the run fails, and its next attempt, if it has one left, comes `after` so long."""

    def __init__(self, message: str = "", *, after: timedelta | str | float | None = None) -> None:
        super().__init__(message or "the handler asked for a retry")
        self.after = after


_BY_STATUS = {
    kind.status: kind
    for kind in (Invalid, Unauthorized, Forbidden, NotFound, Conflict, TooLarge, Throttled, Unavailable)
}


def error_for(status: int, text: str) -> TickwheelError:
    return _BY_STATUS.get(status, TickwheelError)(text)
