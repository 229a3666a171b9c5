"""News as a title and plain text, for people."""

from collections import Counter
from datetime import datetime, tzinfo

from tickwheel.alerts.book import EVENTS_SPELLED_OUT
from tickwheel.model.alerts import Event, EventKind, IncidentCause, IncidentInfo, Resolution

_TROUBLE = {
    IncidentCause.FAILED: "failed",
    IncidentCause.TIMED_OUT: "timed out",
    IncidentCause.LOST: "lost a run",
    IncidentCause.MISSED: "missed due times",
    IncidentCause.QUEUE_FULL: "skips fires because its queue is full",
    IncidentCause.RUNNING_TOO_LONG: "is running too long",
    IncidentCause.NO_SUCCESS: "has not succeeded for too long",
    IncidentCause.NO_EXECUTOR: "has no executor",
    IncidentCause.CALENDAR_UNKNOWN: "needs holidays that are not known",
    IncidentCause.STALLED: "is stalled",
    IncidentCause.SET_ASIDE: "has changes or rows that were set aside",
    IncidentCause.RESTORED: "has work from a backup that waits for an operator",
    IncidentCause.CLOCK_STEP: "has seen its clock jump forward",
}
_ENDING = {
    Resolution.RECOVERED: "has recovered",
    Resolution.PAUSED: "was paused",
    Resolution.DELETED: "was deleted",
    Resolution.BY_HAND: "had its incident closed by hand",
}
_ADVICE = {
    IncidentCause.NO_EXECUTOR: "Its jobs cannot run until an executor connects.",
    IncidentCause.MISSED: "The scheduler was down or too late. `tickwheel runs list --state missed` shows the runs.",
    IncidentCause.CALENDAR_UNKNOWN: "Its jobs are skipped in that year. Upgrade the holidays package, or list the dates"
    " and add the year to known_years.",
}


def compose(events: list[Event], total: int, cluster: str, zone: tzinfo) -> tuple[str, str]:
    """`events` are the first of `total`."""
    shown = events[:EVENTS_SPELLED_OUT]
    if total == 1:
        return f"[{cluster}] {_headline(shown[0])}", _details(shown[0], zone)
    lines = [f"{_headline(event)}{_last_line(event)}" for event in shown]
    if total > len(shown):
        lines.append(f"and {total - len(shown)} more; `tickwheel alerts list` shows the open incidents")
    kinds = Counter(event.kind for event in events)
    summary = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    return f"[{cluster}] {total} alerts{f': {summary}' if total == len(events) else ''}", "\n".join(lines)


def _headline(event: Event) -> str:
    incident = event.incident
    if incident is None:
        return "Test message"
    if incident.resolution is Resolution.ENDED:
        return f"Over: {incident.subject} {_TROUBLE[incident.cause]}"
    if incident.resolution is not None:
        return f"{incident.subject} {_ENDING[incident.resolution]}"
    return f"{'Still open: ' * (event.kind is EventKind.REMINDER)}{incident.subject} {_TROUBLE[incident.cause]}"


def _last_line(event: Event) -> str:
    incident = event.incident
    lines = incident.message.strip().splitlines() if incident and incident.message and not incident.closed_at else []
    return f": {lines[-1].strip()[-100:]}" if lines else ""


def _details(event: Event, zone: tzinfo) -> str:
    incident: IncidentInfo | None = event.incident
    if incident is None:
        return "This channel works."

    def time(instant: datetime) -> str:
        return instant.astimezone(zone).isoformat(" ", "seconds")

    lines = [f"{_headline(event)}.", f"Incident {incident.id}, opened {time(incident.opened_at)}."]
    if incident.count:
        lines.append(f"{incident.count} run(s) affected, the latest at {time(incident.last_at)}.")
    if incident.closed_at:
        return "\n".join([*lines, f"Closed {time(incident.closed_at)}."])
    if incident.run_id:
        lines.append(f"See: tickwheel runs show {incident.run_id}")
    if incident.message:
        lines += ["", incident.message]
    if incident.job is None and incident.cause in _ADVICE:
        lines += ["", _ADVICE[incident.cause]]
    return "\n".join(lines)
