"""Other schedulers of the XXL protocol, which the user supplies as a command or as the URL of one that is running.

In a command, {port} is where it must listen, {port2} and {port3} are spare ports, {folder} is an empty folder,
{token} is the access token, and {db_port} is the port of a MariaDB on 127.0.0.1 (user root, no password) into which
the peer's schema file was loaded. It must serve under /xxl-job-admin. One that is given by URL must run on this machine
in UTC; its CPU and memory are not measured, and the benchmark's jobs are removed from it afterwards.
"""

import asyncio
import shlex
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin

import aiohttp
import urllib3

from bench.accounting import Jobs
from bench.contenders import BenchError, Contender
from tests.support.databases import find_program, sql
from tests.support.waiting import free_port

ROWS_A_STATEMENT = 5000
REQUESTS_AT_ONCE = 32


class Peer(Contender):
    def __init__(self, label: str, target: str, token: str) -> None:
        self.label, self.target, self.token = label, target, token
        self.is_running = target.startswith(("http://", "https://"))

    def launch(self, **places: object) -> None:
        if self.is_running:
            self.admin = self.target.rstrip("/")
            if not self._answers():
                raise BenchError(f"nothing answers at {self.admin}")
            return
        places |= {name: free_port() for name in ("port", "port2", "port3")}
        places |= {"folder": self.folder, "token": self.token}
        self.admin = f"http://127.0.0.1:{places['port']}/xxl-job-admin"
        try:
            command = [word.format_map(places) for word in shlex.split(self.target)]
        except (KeyError, ValueError) as error:
            raise BenchError(f"cannot read the command ({error}); its placeholders are {', '.join(places)}") from None
        self.spawn("server", command, self._answers)

    def _answers(self) -> bool:
        with suppress(urllib3.exceptions.HTTPError):
            return bool(urllib3.request("GET", f"{self.admin}/", retries=False, timeout=5).status)
        return False


class XxlJob(Peer):
    """Jobs go straight into its tables, since its API takes two calls for each."""

    db = "mysql"
    stamps_due_time = False
    lead_seconds = 11  # an idle admin scans every 5 s, and should see the first due time a full 5 s ahead
    loads_a_second = 5000

    def __init__(self, label: str, target: str, token: str, storage: str) -> None:
        super().__init__(label, target, token)
        self.storage = storage

    def start(self) -> None:
        self._groups: dict[str, int] = {}
        if self.is_running:
            self.db_url = self.storage
            return self.launch()
        schema = Path(self.storage).read_bytes()
        database = self.start_database("mysql")
        client = [find_program("mariadb", "mysql"), "--no-defaults", "-h127.0.0.1", f"-P{database.port}", "-uroot"]
        loaded = subprocess.run([*client, "--default-character-set=utf8mb4"], input=schema, capture_output=True)
        if loaded.returncode:
            raise BenchError(f"{self.storage} did not load: {loaded.stderr.decode(errors='replace')}")
        self.db_url = database.url("xxl_job")
        return self.launch(db_port=database.port)

    def add_app(self, app: str, receiver_address: str) -> None:
        """With a fixed address, because a registration takes up to 30 s to count."""
        [(group,)] = sql(
            self.db_url,
            "INSERT INTO xxl_job_group (app_name, title, address_type, address_list) "
            f"VALUES ('{app}', 'bench', 1, '{receiver_address}')",
            "SELECT last_insert_id()",
        )
        self._groups[app] = group
        if self.is_running:
            removals = [f"DELETE FROM xxl_job_{table} WHERE job_group = {group}" for table in ("info", "log")]
            self.stack.callback(sql, self.db_url, *removals, f"DELETE FROM xxl_job_group WHERE id = {group}")

    def add_jobs(self, jobs: Jobs) -> None:
        start = int(time.time()) + self.lead_seconds
        head = (
            "INSERT INTO xxl_job_info (job_group, executor_param, schedule_conf, trigger_next_time, trigger_status, "
            "job_desc, schedule_type, executor_route_strategy, executor_handler, executor_block_strategy, glue_type, "
            "glue_updatetime) VALUES "
        )
        rows = [
            f"({self._groups[jobs.app]}, '{key}', '{jobs.cron(key)}', {jobs.first_from(key, start) * 1000}, 1, "
            "'bench', 'CRON', 'ROUND', 'noop', 'SERIAL_EXECUTION', 'BEAN', now())"
            for key in jobs.keys
        ]
        if parts := [rows[at : at + ROWS_A_STATEMENT] for at in range(0, len(rows), ROWS_A_STATEMENT)]:
            sql(self.db_url, *(head + ",".join(part) for part in parts))


class RatchJob(Peer):
    db = "its own"
    loads_a_second = 500

    def start(self) -> None:
        self.launch()
        # An instance that outlives the trial remembers its executors, so each trial has a namespace to itself.
        self._namespace = f"bench-{uuid.uuid4().hex[:8]}"

    def registry_key(self, app: str) -> str:
        return f"{self._namespace}@@{app}"

    def add_jobs(self, jobs: Jobs) -> None:
        common = {
            "appName": jobs.app,
            "namespace": self._namespace,
            "handleName": "noop",
            "scheduleType": "CRON",
            "blockingStrategy": "SERIAL_EXECUTION",
        }
        created: list[dict] = []
        if self.is_running:
            self.stack.callback(lambda: self._post("remove", [{"id": job["id"]} for job in created], []))
        bodies = [{**common, "cronValue": jobs.cron(key), "triggerParam": str(key)} for key in jobs.keys]
        self._post("create", bodies, created)

    def _post(self, action: str, bodies: list[dict], answers: list[dict]) -> None:
        """Many at once, which lets it commit them in groups."""
        url, queue = urljoin(self.admin, f"/ratch/v1/job/{action}"), iter(bodies)

        async def work(http: aiohttp.ClientSession) -> None:
            for body in queue:
                async with http.post(url, json=body, raise_for_status=True) as response:
                    if (answer := await response.json()).get("code") != 200:
                        raise BenchError(f"{url} answered {answer}")
                    answers.append(answer.get("content"))

        async def post_all() -> None:
            async with aiohttp.ClientSession() as http:
                await asyncio.gather(*(work(http) for _ in range(REQUESTS_AT_ONCE)))

        asyncio.run(post_all())
