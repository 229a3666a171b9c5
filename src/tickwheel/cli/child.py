"""`python -m tickwheel.cli.child ARGS` runs a `tickwheel` command that stops when its parent process ends."""

import os
import signal
import threading
import time

from tickwheel.cli import main
from tickwheel.cli.local import STOP_SECONDS


def _stop_with_parent() -> None:
    os.read(0, 1)  # the parent never writes, so this returns when its end of the pipe closes
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    main()
