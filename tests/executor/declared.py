"""One program in several versions: JOBS says which jobs this one declares."""

import json
import os

from tickwheel import Executor

executor = Executor(os.environ["APP"])
executor.handler("plain", isolation="thread")(lambda: None)
for name, fields in json.loads(os.environ["JOBS"]).items():
    executor.job(name, isolation="thread", **fields)(lambda: "ran")
