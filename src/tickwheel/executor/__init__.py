"""What users import into their own programs. Network and process code is loaded only when an executor starts."""

from tickwheel.executor.api import Executor
from tickwheel.executor.jobs import Jobs
from tickwheel.executor.run import Run

__all__ = ["Executor", "Jobs", "Run"]
