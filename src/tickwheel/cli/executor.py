"""Lists `tickwheel executor` among the commands. It is written in `tickwheel.executor.command`."""

import typer

from tickwheel.executor import command


def add_executor_command(app: typer.Typer) -> None:
    """The command has a parser of its own, which gets every word, `--help` too."""
    leave_the_words = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(help=command.ABOUT, context_settings=leave_the_words, add_help_option=False)
    def executor(context: typer.Context) -> None:
        command.main(context.args)
