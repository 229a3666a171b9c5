"""What can be known of how definitions fit together, from files and code and with no server."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from tickwheel.cli.jobsfile import JobsFile
from tickwheel.model.alerts import Audience
from tickwheel.model.documents import DOCUMENT, validate
from tickwheel.model.jobs import BUILT_IN_HANDLER, JobEntry, parent_of
from tickwheel.testing.program import Program

_ELSEWHERE = "is not in what was checked, so the server must have it"


@dataclass(slots=True)
class Definitions:
    """All that was checked, taken as meant for one cluster. Each job and audience is kept with where it is written."""

    jobs: list[tuple[str, JobEntry]] = field(default_factory=list)
    audiences: list[tuple[str, Audience | None]] = field(default_factory=list)
    calendars: set[str] = field(default_factory=set)
    channels: set[str] = field(default_factory=set)
    handlers: dict[str, set[str]] = field(default_factory=dict)
    """For each app of which an executor was checked."""

    def add_file(self, file: JobsFile) -> None:
        document = file.document
        self.jobs += [(file.place("jobs", n), job) for n, job in enumerate(document.jobs or ())]
        self.audiences += [(file.place("apps", n), app.alerts) for n, app in enumerate(document.apps or ())]
        self.calendars.update(calendar.name for calendar in document.calendars or ())
        self.channels.update(channel.name for channel in document.channels or ())

    def add_executor(self, target: str, executor: Program) -> None:
        document = validate(DOCUMENT, {"jobs": [{**job, "app": executor.app} for job in executor.jobs]})
        self.jobs += [(target, job) for job in document.jobs or ()]
        self.handlers.setdefault(executor.app, set()).update(executor.handlers)

    def problems(self) -> Iterator[str]:
        first: dict[tuple[str, str], tuple[str, JobEntry]] = {}
        for place, job in self.jobs:
            earlier, same = first.setdefault((job.app, job.name), (place, job))
            if same is not job:
                yield (
                    f"{place}: job {job.app}/{job.name} is also in {earlier}; rename or remove one,"
                    " or check them apart if they are for different clusters"
                )
        for place, job in self.jobs:
            if job.for_each and (parent := first.get(parent_of(job.for_each, job.app))) and parent[1].has_shards:
                yield (
                    f"{place}: for_each: {job.for_each} runs in shards, and so returns no one list;"
                    " put a job between them that joins its results"
                )
        try:
            TopologicalSorter({key: _parents(job) for key, (_, job) in first.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1]
            yield f"{first[cycle[0]][0]}: depends_on: these jobs make a cycle: {' -> '.join(map('/'.join, cycle))}"

    def warnings(self) -> Iterator[str]:
        """Each thing that is named and not defined, once."""
        known = {(job.app, job.name) for _, job in self.jobs}
        found: dict[str, str] = {}
        for place, job in self.jobs:
            for app, name in _parents(job):
                if (app, name) not in known:
                    found.setdefault(f"job {app}/{name} {_ELSEWHERE}", place)
            if job.calendar and job.calendar not in self.calendars:
                found.setdefault(f"calendar {job.calendar} {_ELSEWHERE}", place)
            is_own = job.handler and not BUILT_IN_HANDLER.fullmatch(job.handler)
            if is_own and job.app in self.handlers and job.handler not in self.handlers[job.app]:
                found.setdefault(f"no executor of {job.app} that was checked has the handler {job.handler!r}", place)
        for place, audience in (*self.audiences, *((place, job.alerts) for place, job in self.jobs)):
            for name in (audience.channels or ()) if audience else ():
                if name not in self.channels:
                    found.setdefault(f"channel {name} {_ELSEWHERE}", place)
        return (f"{place}: {text}" for text, place in found.items())


def _parents(job: JobEntry) -> list[tuple[str, str]]:
    return [parent_of(text, job.app) for text in job.parents]
