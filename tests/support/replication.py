"""A primary and its standby behind one address, which can change places any number of times and lose no commit."""

import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import make_url

from tests.support.databases import Mysql, Postgres, sql
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for


def _ask(server, *statements):
    """The first value of the last statement's result."""
    rows = sql(server.url(server.admin_database), *statements)
    return rows[0][0] if rows else None


class Pair:
    """Clients connect through `proxy`. A switchover closes none of their connections, as moving an address does not.

    The old primary stays up, read-only and ever more out of date, until `rejoin` or the next switchover.
    """

    def __init__(self, env=None):
        self._env = env

    def __enter__(self):
        with ExitStack() as exits:
            self.primary, self.standby = (exits.enter_context(server) for server in self._servers())
            self.proxy = exits.enter_context(Proxy(self.primary.port))
            self._following = False
            self.rejoin()
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def new_database(self):
        return make_url(self.primary.new_database()).set(port=self.proxy.port).render_as_string()

    def switch_over(self):
        self.demote()
        self.promote()

    def rejoin(self):
        """Make the server that is not the primary follow it."""
        if not self._following:
            self._follow()
            self._following = True

    def stand_by(self):
        """Keep the other server fit for a switchover, however often the primary crashes until then."""
        self.rejoin()

    def demote(self):
        """The first half of a switchover. The address still leads to the primary, which is now read-only."""
        self.rejoin()
        self._stop_writes()

    def promote(self):
        """The second half. The standby takes writes once it has every commit, and new connections go to it."""
        self._catch_up_and_promote()
        self.primary, self.standby, self._following = self.standby, self.primary, False
        self.proxy.target_port = self.primary.port


class PostgresPair(Pair):
    def _servers(self):
        return Postgres(self._env), Postgres(self._env)

    def stand_by(self):
        """A primary that crashes may drop log that its standby still needs, so `rejoin` takes a new copy instead."""
        self.standby.stop()
        self._following = False

    def _follow(self):
        self.standby.stop()
        shutil.rmtree(self.standby.folder / "data")
        program = Path(Postgres.program()).resolve().with_name("pg_basebackup")
        options = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self.standby.run([program, "-d", self.primary.url("postgres"), *options])
        self.standby.start()

    def _stop_writes(self):
        _ask(self.primary, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
        wait_for(lambda: _ask(self.primary, "SHOW transaction_read_only") == "on")
        # Transactions that began before may still write.
        since = _ask(self.primary, "SELECT CAST(clock_timestamp() AS text)")
        older = f"SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND xact_start < '{since}'"
        wait_for(lambda: not _ask(self.primary, older))

    def _catch_up_and_promote(self):
        end = _ask(self.primary, "SELECT CAST(pg_current_wal_flush_lsn() AS text)")
        wait_for(lambda: _ask(self.standby, f"SELECT pg_last_wal_replay_lsn() >= '{end}'"))
        assert _ask(self.standby, "SELECT pg_promote()")


class MariadbPair(Pair):
    def _servers(self):
        servers = Mysql(self._env), Mysql(self._env)
        for number, server in enumerate(servers, 1):
            server.options = [f"--server-id={number}", "--log-bin=bin", "--log-slave-updates", "--relay-log=relay"]
        return servers

    def new_database(self):
        """As an ordinary user, since `read_only` does not hold for root."""
        url, password = make_url(super().new_database()), secrets.token_hex(8)
        user = self.primary.new_user(url.database, password)
        return url.set(username=user, password=password).render_as_string(hide_password=False)

    def _set_read_only(self, server, value):
        _ask(server, f"SET GLOBAL read_only = {value}")
        server.options.append(f"--read-only={value}")  # for a restart; the last one counts

    def _follow(self):
        self._set_read_only(self.standby, 1)
        source = f"MASTER_HOST = '127.0.0.1', MASTER_PORT = {self.primary.port}, MASTER_USER = 'root'"
        _ask(
            self.standby,
            "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos",
            f"CHANGE MASTER TO {source}, MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 1",
            "START SLAVE",
        )

    def _stop_writes(self):
        self._set_read_only(self.primary, 1)

    def _catch_up_and_promote(self):
        end = _ask(self.primary, "SELECT @@gtid_binlog_pos")
        assert _ask(self.standby, f"SELECT MASTER_GTID_WAIT('{end}', 60)") == 0
        _ask(self.standby, "STOP SLAVE", "RESET SLAVE ALL")
        self._set_read_only(self.standby, 0)


PAIRS = {"postgresql": PostgresPair, "mysql": MariadbPair}
