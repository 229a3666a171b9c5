"""Every exception that Tickwheel raises on purpose. Its text names the cause and, where there is one, the way out."""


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
