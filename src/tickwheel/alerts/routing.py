"""Who hears of an incident, and how often."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tickwheel.model.alerts import REMIND_EVERY, Audience, ChannelKind
from tickwheel.model.apps import APP_SPEC
from tickwheel.model.jobs import load_spec
from tickwheel.model.values import MILLISECOND
from tickwheel.store.alerts import channels, incidents
from tickwheel.store.alerts.channels import ChannelRow, Destination
from tickwheel.store.definitions.apps import read_apps
from tickwheel.store.sql.database import Tx


@dataclass(frozen=True, slots=True)
class Route:
    destinations: frozenset[Destination]
    remind_ms: int


def route_of(rules: list[Audience], known: Mapping[str, ChannelRow]) -> Route:
    """For each field, the first of the rules that gives it decides."""
    names = next((rule.channels for rule in rules if rule.channels is not None), None)
    mail_to = next((rule.mail_to for rule in rules if rule.mail_to is not None), ())
    remind = next((rule.remind_every for rule in rules if rule.remind_every), REMIND_EVERY)
    defaults = [name for name, channel in known.items() if channel.is_default]
    chosen = defaults if names is None else [name for name in names if name in known]
    destinations = {Destination(name) for name in chosen}
    if mailer := next((name for name in (*chosen, *defaults, *known) if known[name].kind == ChannelKind.MAIL), None):
        destinations.update(Destination(mailer, address) for address in mail_to)
    return Route(frozenset(destinations), remind // MILLISECOND)


async def routes(tx: Tx, subjects: Iterable[tuple[int, int]]) -> dict[tuple[int, int], Route]:
    """By app and job, either of which may be 0."""
    subjects = set(subjects)
    if not subjects:
        return {}
    known = await channels.by_name(tx)
    apps = await read_apps(tx, {app_id for app_id, _ in subjects})
    of_app = {app.id: APP_SPEC.validate_json(app.spec).alerts for app in apps}
    specs = await incidents.specs_with_alerts(tx, {job_id for _, job_id in subjects})
    of_job = {job_id: load_spec(text).alerts for job_id, text in specs.items()}
    rules = {(app_id, job_id): (of_job.get(job_id), of_app.get(app_id)) for app_id, job_id in subjects}
    found = {pair: route_of([rule for rule in pair if rule], known) for pair in set(rules.values())}
    return {subject: found[pair] for subject, pair in rules.items()}
