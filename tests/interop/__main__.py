"""`make interop`: gets the executors ready, then runs the scenarios where loopback is the only network.

The Java and Go executors cannot be told not to listen on every interface, and they run what they are sent.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS = HERE / "programs"
JAVA_VERSIONS = ["2.1.2", "2.2.0", "2.5.0", "3.3.2"]
GO_MODULE, GO_VERSION = "github.com/xxl-job/xxl-job-executor-go", "v1.2.0"
# The Go executor crashes on a machine whose only address is 127.0.0.1. Nothing is sent to the second one.
NETWORK = "ip link set lo up && ip address add 192.0.2.1/32 dev lo"
POM = """<project><modelVersion>4.0.0</modelVersion><groupId>interop</groupId><artifactId>jars</artifactId>
<version>1</version><dependencies><dependency><groupId>com.xuxueli</groupId><artifactId>xxl-job-core</artifactId>
<version>{}</version></dependency></dependencies></project>"""


def run(folder, *command):
    if not shutil.which(command[0]):
        sys.exit(f"{command[0]} is not installed; see docs/xxl-executors.md")
    if subprocess.run(command, cwd=folder).returncode:
        sys.exit(f"this failed: {' '.join(map(str, command))}")


def java(folder, given, old_java):
    release, _, path = given.partition("=")
    jars = Path(path).expanduser().resolve() if path else folder / "jars"
    if not path:
        (folder / "pom.xml").write_text(POM.format(release))
        run(folder, "mvn", "-q", "-B", "dependency:copy-dependencies", f"-DoutputDirectory={jars}")
    if not (jars / f"xxl-job-core-{release}.jar").exists():
        sys.exit(f"{jars} has no xxl-job-core-{release}.jar")
    old = release.startswith(("2.1.", "2.2."))
    sources = PROGRAMS / "java/Main.java", PROGRAMS / "java" / ("returning" if old else "helper") / "Api.java"
    run(folder, "javac", *(["--release", "8"] if old else []), "-cp", f"{jars}/*", "-d", folder, *sources)
    options = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-cp", f"{folder}:{jars}/*"]
    return f"java-{release}", [old_java if old else "java", *options, "Main"]


def go(folder):
    shutil.copy(PROGRAMS / "go/main.go", folder)
    run(folder, "go", "mod", "init", "interop")
    run(folder, "go", "get", f"{GO_MODULE}@{GO_VERSION}")
    run(folder, "go", "build", "-o", "executor", ".")
    return f"go-{GO_VERSION}", [str(folder / "executor")]


def main():
    parser = argparse.ArgumentParser(prog="make interop", description="Other arguments go to pytest, such as -k kill.")
    parser.add_argument(
        "--java",
        action="append",
        metavar="VERSION[=FOLDER]",
        help=f"xxl-job-core from Maven, or from a folder of jars; repeat it (default: {' '.join(JAVA_VERSIONS)})",
    )
    parser.add_argument("--old-java", default="java", metavar="PROGRAM", help="Java 8 or 11, for Groovy on 2.1 and 2.2")
    options, for_pytest = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="tickwheel-interop-") as top:
        executors = [
            *(java(Path(tempfile.mkdtemp(dir=top)), each, options.old_java) for each in options.java or JAVA_VERSIONS),
            go(Path(tempfile.mkdtemp(dir=top))),
            (f"pyxxl-{version('pyxxl')}", [sys.executable, str(PROGRAMS / "python_executor.py")]),
        ]
        os.environ["TICKWHEEL_INTEROP"] = json.dumps(dict(executors))
        isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", f'{NETWORK} && exec "$@"', "sh"]
        run(None, *isolated, sys.executable, "-m", "pytest", "-v", HERE / "scenarios.py", *for_pytest)


if __name__ == "__main__":
    main()
