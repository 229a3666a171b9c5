"""All the services of one node."""

from tickwheel.engine.core import Engine
from tickwheel.service.access import Access
from tickwheel.service.apps import Apps
from tickwheel.service.code import Code
from tickwheel.service.context import Context
from tickwheel.service.edits import Edits
from tickwheel.service.files import Files
from tickwheel.service.jobs import Jobs
from tickwheel.service.runs import ReadXxlLog, Runs
from tickwheel.service.xxl import XxlExecutors


class Services:
    def __init__(self, engine: Engine, read_xxl_log: ReadXxlLog) -> None:
        self.engine = engine
        context = Context(engine)
        edits = Edits(context)
        self.access = Access(context)
        self.apps = Apps(edits)
        self.code = Code(edits)
        self.files = Files(edits)
        self.jobs = Jobs(edits)
        self.runs = Runs(context, read_xxl_log)
        self.xxl = XxlExecutors(self.access)
        engine.members.on_native_change = self._follow_code

    def _follow_code(self, app_id: int) -> None:
        self.engine.tasks.spawn(self.code.reconcile_quietly(app_id))
