"""People, their rights and their tokens, and the record of what they changed."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field, StringConstraints
from pydantic.dataclasses import dataclass

from tickwheel.model.fields import STRICT, AnyCase, Duration, Label, Name

MIN_PASSWORD_CHARS = 8

Password = Annotated[str, StringConstraints(min_length=MIN_PASSWORD_CHARS, max_length=1024)]


class Role(StrEnum):
    """Each may do all that the ones before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    """Triggers, pauses, kills, runs again and backfills."""
    EDITOR = "editor"


class TokenKind(StrEnum):
    ADMIN = "admin"
    APP = "app"
    PERSONAL = "personal"
    SESSION = "session"


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class UserBody:
    admin: bool = False
    roles: Annotated[dict[Name, Annotated[Role, AnyCase]], Field(max_length=10_000)] = Field(default_factory=dict)
    """The role in each app, by the app's name."""
    scripts: bool = False
    """May write scripts and commands in the apps where it is an editor. An administrator always may."""
    disabled: bool = False
    password: Password | None = None
    """If it is left out, the password stays as it is."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UserInfo:
    id: int
    name: str
    admin: bool
    roles: dict[str, Role]
    scripts: bool
    disabled: bool
    has_password: bool


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class PasswordChange:
    current_password: Annotated[str, StringConstraints(max_length=1024)]
    password: Password


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class TokenRequest:
    name: Label
    expires_in: Duration = Field(default="90d", validate_default=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenInfo:
    id: str
    kind: TokenKind
    user: str
    name: str
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditEntry:
    id: int
    at: datetime
    actor: str
    action: str
    """Such as `job.update` or `run.kill`."""
    app: str | None
    target: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
