"""What `tickwheel executor` runs for the case of a long log."""

from tickwheel import Executor, Run

executor = Executor("chatty")
LINE_CHARS = 1000


@executor.handler("chat")
def chat(run: Run) -> None:
    for number in range(int(run.params)):
        print(f"line {number} ".ljust(LINE_CHARS - 1, "."))
