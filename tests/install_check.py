"""`make install-check`: installs a wheel, and then the last commit by its git URL, and sees each demo work."""

import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import urllib3

from tests.support.waiting import free_port, wait_for

ROOT = Path(__file__).parent.parent
FROM_GIT = f"git+{ROOT.as_uri()}"


def check(folder, requirement):
    venv.create(folder / "venv", with_pip=True)
    programs = folder / "venv" / "bin"
    install = [programs / "pip", "install", "-q", "--no-compile", "--constraint", ROOT / "requirements.txt"]
    subprocess.run([*install, requirement], check=True, cwd=folder)
    url, output = f"http://127.0.0.1:{(port := free_port())}", folder / "output"
    with output.open("w") as file:
        demo = subprocess.Popen(
            [programs / "tickwheel", "demo", f"--port={port}"], cwd=folder, stdout=file, stderr=file
        )

    def shows(pattern):
        assert demo.poll() is None, output.read_text()
        return re.search(pattern, output.read_text())

    try:
        wait_for(lambda: shows(r"demo/heartbeat +succeeded"), "a run of the demo", seconds=120)
        page = urllib3.request("GET", url, headers={"Accept-Language": "zh-CN"}).data.decode()
        assert "密码" in page, "the translations are missing"
        assets = re.findall(r'"(assets/[^"]+)"', page)
        assert assets, page
        for asset in assets:
            assert urllib3.request("GET", f"{url}/{asset}", redirect=False).status == 200, asset
    finally:
        demo.terminate()
        demo.wait()
    print(f"{requirement}: the demo runs, with its console and translations")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        wheel_folder, git_folder = Path(scratch, "wheel"), Path(scratch, "git")
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", wheel_folder, ROOT], check=True)
        (wheel,) = wheel_folder.glob("*.whl")
        check(wheel_folder, f"{wheel}[postgres,mysql]")
        check(git_folder, FROM_GIT)


if __name__ == "__main__":
    main()
