"""Everything in which SQLite, PostgreSQL and MySQL differ, each with its reason."""

from tickwheel.store.sql.dialects.base import Dialect
from tickwheel.store.sql.dialects.mysql import Mysql
from tickwheel.store.sql.dialects.postgres import Postgres
from tickwheel.store.sql.dialects.sqlite import Sqlite

_POSTGRES, _MYSQL = Postgres(), Mysql()
DIALECTS: dict[str, Dialect] = {
    "sqlite": Sqlite(),
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}
