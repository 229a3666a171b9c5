"""Reaching the database: what a node says when it cannot, and what may stand in between."""

import secrets
import shutil
import signal
import socket
import subprocess

import pytest
import urllib3
from sqlalchemy import make_url

from tests.cluster.steps import await_success, define, is_listening, refused_server, start_executors
from tests.conftest import skip_without
from tests.support.databases import Mysql, find_program, scratch_folder, sql, unprivileged
from tests.support.proxy import Proxy
from tests.support.waiting import free_port, wait_for

PASSWORD = "not-for-any-log"


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def through(url, port):
    return make_url(url).set(port=port).render_as_string(hide_password=False)


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"), [("postgresql", "asyncpg", "postgres"), ("mysql", "asyncmy", "mysql")]
)
def test_a_missing_driver_names_the_extra(scheme, driver, extra, closed_port):
    without_it = ("-c", f"import sys; sys.modules[{driver!r}] = None; from tickwheel.cli import main; main()")
    line = refused_server(f"{scheme}://me:{PASSWORD}@127.0.0.1:{closed_port}/jobs", program=without_it)
    assert f"[{extra}]" in line
    assert PASSWORD not in line


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_an_unreachable_server_is_named_without_its_password(scheme, closed_port):
    line = refused_server(f"{scheme}://me:{PASSWORD}@127.0.0.1:{closed_port}/jobs")
    assert f"127.0.0.1:{closed_port}" in line
    assert "that it is running" in line
    assert PASSWORD not in line


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_a_wrong_password_or_database_name_is_called_that(kind, request, start_nodes):
    database = request.getfixturevalue(kind)
    url, password = make_url(database.new_database()), "p@ss/" + secrets.token_hex(4)
    login = url.set(username=database.new_user(url.database, password), password=password)

    line = refused_server(login.set(password=PASSWORD).render_as_string(hide_password=False))
    assert "check the user and password" in line
    assert PASSWORD not in line
    assert "create the database" in refused_server(database.url("absent"))
    (node,) = start_nodes(login.render_as_string(hide_password=False))
    assert password[-8:] not in node.log()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:not-for@any-log@127.0.0.1:{port}/jobs",
        "postgresql://me:not-for-any-log/jobs",
        "postgresql://me@127.0.0.1:{port}/jobs?password=not-for-any-log",
        "postgresql://me:not-for-any-log@127.0.0.1:{port}/jobs?colour=blue",
        "mysql://me:not-for-any-log@127.0.0.1:{port}/jobs?useUnicode=true",
        "jdbc:mysql://me:not-for-any-log@127.0.0.1:{port}/jobs",
    ],
)
def test_a_mistyped_url_gets_one_line_without_its_password(url, closed_port):
    assert "any-log" not in refused_server(url.format(port=closed_port))


def test_sqlite_refuses_a_second_node(server):
    assert "SQLite serves one node" in refused_server(server.db_url)
    wait_for(server.is_ready)


def test_readyz_follows_the_database(shared_url, stack, start_nodes):
    proxy = stack.enter_context(Proxy(make_url(shared_url).port))
    (node,) = start_nodes(through(shared_url, proxy.port))
    for fault in (proxy.cut, proxy.silence):
        fault()
        wait_for(lambda: not node.is_ready())
        assert urllib3.request("GET", f"{node.url}/readyz", retries=False).status == 503
        assert urllib3.request("GET", f"{node.url}/healthz").status == 200
        proxy.heal(old_connections=False)
        wait_for(node.is_ready)


def test_a_node_that_is_silently_cut_off_sends_its_executors_away(postgresql, stack, start_nodes, tmp_path):
    url, proxy = postgresql.new_database(), stack.enter_context(Proxy(postgresql.port))
    (leader,) = start_nodes(through(url, proxy.port))
    define(leader.client, ["native"], tick={"every": "200ms"})
    (other,) = start_nodes(url)
    record = start_executors(stack, tmp_path, ["native"], leader.url, other.url)
    await_success(leader.client, record, "native", "tick")
    proxy.silence()
    (log,) = tmp_path.glob("executor-*.log")
    wait_for(lambda: f"connected to {other.url}" in log.read_text())
    assert "hung up: this node has lost touch with the database" in log.read_text()
    await_success(other.client, record, "native", "tick")


def test_a_cluster_works_behind_pgbouncer_in_transaction_mode(postgresql, stack, start_nodes, tmp_path):
    skip_without(program := find_program("pgbouncer"), "PgBouncer")
    folder, port = scratch_folder(), free_port()
    stack.callback(shutil.rmtree, folder)
    (folder / "users").write_text('"tickwheel" ""\n')
    (folder / "ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgresql.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
    )
    bouncer = stack.enter_context(subprocess.Popen([program, "-q", "ini"], cwd=folder, **unprivileged()))
    stack.callback(bouncer.kill)
    wait_for(lambda: is_listening(port))

    nodes = start_nodes(*[through(postgresql.new_database(), port)] * 2)
    define(nodes[0].client, ["native"], tick={"every": "200ms"})
    record = start_executors(stack, tmp_path, ["native"], nodes[1].url)
    for node in nodes * 3:
        await_success(node.client, record, "native", "tick")
    assert not [line for node in nodes for line in node.log().splitlines() if "prepared statement" in line]


def test_a_node_goes_on_after_mysql_closes_its_idle_connections(mysql, start_nodes):
    url = mysql.new_database()
    (node,) = start_nodes(url)
    define(node.client, ["native"], job={})
    idle = f"SELECT id FROM information_schema.processlist WHERE db = '{make_url(url).database}'"
    admin = mysql.url(Mysql.admin_database)
    # A node sets its own `wait_timeout`, so this stands in for a server or firewall that overrules it.
    node.process.send_signal(signal.SIGSTOP)  # which makes all its connections idle
    sql(admin, *(f"KILL {row[0]}" for row in wait_for(lambda: sql(admin, idle))))
    node.process.send_signal(signal.SIGCONT)
    node.client.pause("native", "job")
    assert node.client.job("native", "job").paused
