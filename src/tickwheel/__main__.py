"""Where the `tickwheel` command starts, in both packages. `tickwheel-sdk` has no `tickwheel.cli`."""

import os
import sys
from importlib.util import find_spec

PROBE_SECONDS = 30


def main() -> None:
    args = sys.argv[1:]
    _refuse_mixed_releases()
    if args[:1] == ["executor"]:
        from tickwheel.executor import command

        command.main(args[1:])
    elif (found := find_spec("tickwheel.cli")) and found.origin:  # an uninstall may leave an empty folder
        from tickwheel import cli

        cli.main(args)
    elif args == ["--version"]:
        from importlib.metadata import version

        print("tickwheel-sdk", version("tickwheel-sdk"))
    elif program := _whole_command():
        os.environ.setdefault("TICKWHEEL_PYTHON", sys.executable)
        os.execv(program, [program, *args])
    else:
        sys.exit(
            "error: tickwheel-sdk has only `tickwheel executor`; other commands need the `tickwheel` package, "
            "installed here or as a separate tool on the PATH"
        )


def _refuse_mixed_releases() -> None:
    """The two packages write the same files, so in one environment the later install overwrites a part of the other."""
    try:
        names = os.listdir(os.path.dirname(os.path.dirname(__file__)))  # far quicker than importlib.metadata
    except OSError:
        return
    found = dict(name.removesuffix(".dist-info").partition("-")[::2] for name in names if name.endswith(".dist-info"))
    whole, sdk = found.get("tickwheel"), found.get("tickwheel_sdk")
    if whole and sdk and whole != sdk:
        sys.exit(
            f"error: tickwheel {whole} and tickwheel-sdk {sdk} have overwritten each other's files here; "
            "uninstall both, and install one of them"
        )


def _whole_command() -> str | None:
    """The command of a `tickwheel` package that is installed as a separate tool. Ours hides it on the PATH."""
    import shutil
    import subprocess
    from contextlib import suppress

    for folder in filter(os.path.isabs, dict.fromkeys(os.get_exec_path())):
        if (program := shutil.which("tickwheel", path=folder)) and program != sys.argv[0]:
            with suppress(OSError, subprocess.TimeoutExpired):
                answer = subprocess.run(
                    [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=PROBE_SECONDS
                )
                if answer.stdout.startswith(b"tickwheel "):
                    return program
    return None


if __name__ == "__main__":
    main()
