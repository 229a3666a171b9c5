"""The part of `make install-check` that installs tickwheel-sdk beside an application's libraries, and runs tasks."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import ServerProcess
from tests.support.waiting import wait_for
from tickwheel.model.documents import DOCUMENT, validate

MOST_PACKAGES = 10
MOST_MEGABYTES = 40
OLD = ["sqlalchemy==1.4.*", "pydantic==1.10.*", "fastapi==0.99.*", "django==4.2.*", "celery==5.3.*"]
HAS_OLD_WHEELS = sys.version_info < (3, 13)
"""Whether the lowest versions of msgspec and pydantic-core were built for this Python."""
MIDDLE = ["sqlalchemy==2.0.*", f"pydantic=={'2.7' if HAS_OLD_WHEELS else '2.8'}.*", "fastapi==0.115.*"]
NEWEST = ["sqlalchemy", "pydantic>=2", "fastapi", "django", "celery"]

DJANGO_SETTINGS = 'SECRET_KEY = "x"; INSTALLED_APPS = ["tickwheel.django", "orders"]; TICKWHEEL = {"APP": "shop"}'
DJANGO_JOBS = """
from tickwheel import Jobs
jobs = Jobs()

@jobs.task
def double(run, number: int) -> int:
    return 2 * number
"""


class Application:
    """A project's folder, with a virtual environment that has nothing of the checkout in it."""

    def __init__(self, folder, *requirements, compiled=False):
        self.folder, self.programs = folder, folder / ".venv" / "bin"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("TICKWHEEL_", "PYTHON"))}
        self.env |= {"PATH": str(self.programs), "VIRTUAL_ENV": ""}
        venv.create(folder / ".venv", symlinks=True)
        shutil.copy(Path(__file__).with_name("install_application.py"), folder / "shop.py")
        pip = [sys.executable, "-m", "pip", "--python", self.programs / "python", "install", "-q"]
        subprocess.run([*pip, "--compile" if compiled else "--no-compile", *requirements], check=True, cwd=folder)
        (self.packages,) = folder.glob(".venv/lib/*/site-packages")

    def run(self, *command, status=0, **env):
        done = subprocess.run(command, cwd=self.folder, env=self.env | env, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    @contextmanager
    def executor(self, *command, **env):
        with (output := self.folder / "output").open("w") as file:
            process = subprocess.Popen(command, cwd=self.folder, env=self.env | env, stdout=file, stderr=file)

        def is_connected():
            assert process.poll() is None, output.read_text()
            return "connected to" in output.read_text()

        try:
            wait_for(is_connected, "the executor's link", seconds=120)
            yield
        finally:
            process.terminate()
            process.wait()
        assert process.returncode == 0, output.read_text()

    def run_tasks(self, server):
        access = {"TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": server.client.new_token("shop")}
        with self.executor("tickwheel", "executor", "shop:executor", **access):
            self.run("python", "shop.py", **access)
        # Any token may read calendars. The server has the package that knows their countries, and the SDK does not.
        calendars = "from tickwheel.client import Client; print(next(Client().calendars()).definition.country)"
        assert self.run("python", "-c", calendars, **access | {"TICKWHEEL_TOKEN": server.token}) == "DE\n"
        print(f"tickwheel-sdk runs tasks with {', '.join(self.installed())}", flush=True)

    def installed(self):
        return sorted(path.stem.lower() for path in self.packages.glob("*.dist-info"))


def check_alone(application, server):
    megabytes = sum(path.stat().st_blocks for path in application.packages.rglob("*")) * 512 / 1e6
    print(f"tickwheel-sdk alone: {len(application.installed())} packages, {megabytes:.0f} MB with bytecode")
    assert len(application.installed()) <= MOST_PACKAGES and megabytes <= MOST_MEGABYTES
    application.run_tasks(server)
    for command in (["tickwheel"], ["python", "-m", "tickwheel"]):
        (line,) = application.run(*command, "server", status=1).splitlines()
        assert "need the `tickwheel` package" in line
        allowed = application.run(*command, "executor", "--app", "shop", "--allow", "http:127.0.0.1", status=1)
        assert "install tickwheel-sdk[http]" in allowed


def check_django(application, server):
    (application.folder / "settings.py").write_text(DJANGO_SETTINGS)
    (application.folder / "orders").mkdir()
    (application.folder / "orders" / "jobs.py").write_text(DJANGO_JOBS)
    env = {"TICKWHEEL_SERVER": server.url, "TICKWHEEL_TOKEN": server.client.new_token("shop")}
    env["DJANGO_SETTINGS_MODULE"] = "settings"
    view = "from orders.jobs import double; print('got', double.trigger(21).result(timeout='60s'))"
    with application.executor("python", "-m", "django", "tickwheel_executor", **env):
        assert "got 42" in application.run("python", "-m", "django", "shell", "-c", view, **env)
    print("and as a Django app")


def check_dev(application, tool):
    """The server is a separate tool, whichever `tickwheel` comes first. The tool lacks the application's libraries."""
    with (application.folder / "shop.py").open("a") as file:
        file.write("\nimport celery\n")
    for path in ([application.programs, tool], [tool]):
        with application.executor("tickwheel", "dev", "shop", "--port=0", PATH=os.pathsep.join(map(str, path))):
            application.run("python", "shop.py")
    assert "No errors in 4 job" in application.run(tool / "tickwheel", "check", "shop")
    (application.folder / "wrong.py").write_text("from shop import *\nexecutor.job('late', cron='0 25 * * *')(main)")
    assert "'25'" in application.run(tool / "tickwheel", "check", "wrong", status=1)
    print("tickwheel dev and check, as a separate tool, serve an application that has only the SDK")


def build_sdist(folder, sources):
    builder = Application(folder, "hatchling")
    subprocess.run([builder.programs / "hatchling", "build", "-t", "sdist", "-d", folder], cwd=sources, check=True)
    return next(folder.glob("*.tar.gz"))


def check_sdk(folder, sources, git_url, *, tool, quick):
    """`tool` is the folder of an installed `tickwheel` command."""
    project, whole = (tomllib.loads((sources / each / "pyproject.toml").read_text())["project"] for each in ("sdk", ""))
    assert project["version"] == whole["version"], "the two packages must have one version"
    lowest = [requirement.replace(">=", "==") for requirement in project["dependencies"] if HAS_OLD_WHEELS]
    source = sources / "sdk" if quick else build_sdist(folder / "sdist", sources / "sdk")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, source], check=True)
    (wheel,) = folder.glob("*.whl")
    with ServerProcess(f"sqlite:///{folder}/tickwheel.db", folder) as server:
        calendars = [{"name": "german", "country": "DE"}]
        server.client.apply(validate(DOCUMENT, {"apps": [{"name": "shop"}], "calendars": calendars}))
        Application(folder / "old", wheel, *OLD, *lowest).run_tasks(server)
        if quick:
            return
        check_alone(Application(folder / "alone", wheel, compiled=True), server)
        Application(folder / "middle", f"{wheel}[http,uvloop]", *MIDDLE).run_tasks(server)
        from_git = f"tickwheel-sdk @ {git_url}#subdirectory=sdk"
        for name, libraries in (("old-from-git", OLD), ("newest", NEWEST)):
            application = Application(folder / name, from_git, *libraries)
            application.run_tasks(server)
            check_django(application, server)
    check_dev(application, tool)
