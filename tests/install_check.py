"""`make install-check`: installs each package from a wheel and from the last commit's git URL, and sees it work."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import urllib3

from tests.install_sdk import check_sdk
from tests.support.waiting import free_port, wait_for

ROOT = Path(__file__).parent.parent
FROM_GIT = f"git+{ROOT.as_uri()}".replace("://", "://localhost")  # older pips want a host after `NAME @`
PIP = [sys.executable, "-m", "pip"]


def check(folder, requirement):
    venv.create(folder / "venv", symlinks=True)
    programs = folder / "venv" / "bin"
    install = [*PIP, "--python", programs / "python", "install", "-q", "--no-compile"]
    subprocess.run([*install, "--constraint", ROOT / "requirements.txt", requirement], check=True, cwd=folder)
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


def copy_sources(folder):
    """A build in place would rewrite the console's files under any tests that are running."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="Only the server's wheel, and the SDK beside old versions."
    )
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as scratch:
        wheel_folder, git_folder = Path(scratch, "wheel"), Path(scratch, "git")
        copy_sources(sources := Path(scratch, "sources"))
        subprocess.run([*PIP, "wheel", "-q", "--no-deps", "-w", wheel_folder, sources], check=True)
        (wheel,) = wheel_folder.glob("*.whl")
        check(wheel_folder, f"{wheel}[postgres,mysql]")
        if not quick:
            check(git_folder, FROM_GIT)
        check_sdk(Path(scratch, "sdk"), sources, FROM_GIT, tool=wheel_folder / "venv" / "bin", quick=quick)


if __name__ == "__main__":
    main()
