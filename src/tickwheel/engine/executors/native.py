"""A native executor: it says how much room it has, and which runs it holds whenever it connects."""

from collections.abc import Sequence

from tickwheel.engine.executors.base import UNLIMITED, Executor, Question
from tickwheel.engine.state import SENT, Job, Run
from tickwheel.model.runs import State
from tickwheel.store.runs.ledger import Profile


class NativeExecutor(Executor):
    phase_when_taken = SENT
    judges_overlap = False
    may_hold_back = False

    def __init__(self, name: str, profile: Profile) -> None:
        super().__init__(name, profile)
        self._used: dict[str, int] = {}

    def is_expected_back(self, elapsed: int, within_ms: int) -> bool:
        return not self.usable and not self.is_leaving and self.away_ms(elapsed) < within_ms

    def pools_of(self, handler: str) -> Sequence[str]:
        return self.profile.handlers.get(handler, ()) if self.profile.handlers else ()

    def room(self, handler: str) -> int:
        sizes, used = self.profile.pools, self._used
        return min((sizes[pool] - used.get(pool, 0) for pool in self.pools_of(handler)), default=UNLIMITED)

    def recount(self) -> None:
        """For a new profile, whose pools may be others."""
        self._used = {}
        for run in list(self.sent):
            self.add(run, self.pools_of(run.fire.job.plan.handler))

    def add(self, run: Run, pools: Sequence[str]) -> None:
        self.sent[run] = pools
        used = self._used
        for pool in pools:
            used[pool] = used.get(pool, 0) + 1

    def remove(self, run: Run) -> bool:
        for pool in self.sent.pop(run):
            self._used[pool] -= 1
        return bool(self.lanes)

    def knows(self, question: Question, job: Job) -> bool:
        return question is Question.IS_ALIVE or not any(run in self.sent for fire in job.active for run in fire.runs)

    def stop_to_send(self, run: Run) -> bool:
        return self.profile.online and run in self.sent  # one that is away is told when it connects

    def means_stopped(self, state: State) -> bool:
        return state is State.KILLED
