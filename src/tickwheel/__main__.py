"""Where the `tickwheel` command starts, in both packages. `tickwheel-sdk` has no `tickwheel.cli`."""

import sys
from importlib.util import find_spec


def main() -> None:
    args = sys.argv[1:]
    if args[:1] == ["executor"]:
        from tickwheel.executor import command

        command.main(args[1:])
    elif find_spec("tickwheel.cli"):
        from tickwheel import cli

        cli.main(args)
    else:
        sys.exit("error: this command needs the `tickwheel` package; tickwheel-sdk has only `tickwheel executor`")


if __name__ == "__main__":
    main()
