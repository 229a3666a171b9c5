"""What went wrong is tried again, after the delay that its job or its handler has chosen, and nothing else is."""

from tests.simulation.model.endings import has_chosen_executor
from tests.simulation.model.story import RETRIED, describe

HOUR_MS = 3_600_000


def _retries(story):
    """Each attempt that nobody asked for and that no loss bears on, with those before it."""
    for row in story.rows.values():
        tried = [each for each in story.shard_of(row) if each.attempt < row.attempt and _counts(each)]
        if tried and not story.reruns(row) and not any(each.id in story.lost_at for each in tried):
            yield row, tried


def _counts(row):
    return row.state != "skipped" and row.shard_total > 0


def _choice(story, row):
    execution = story.execution_of.get(row.id)
    return execution and execution.retry


def _delays(story, tried):
    """The shortest and the longest wait after these attempts."""
    if isinstance(chosen := _choice(story, tried[-1]), int):
        return chosen, chosen
    bounds = []
    for spec in story.specs(tried[-1].job):
        first, spread = spec["retry_delay"], 1 + spec.get("retry_jitter", 0)
        most = spec.get("retry_max_delay", max(first, HOUR_MS))
        grown = first * spec["retry_backoff"] ** (len(tried) - 1)
        bounds += [int(min(grown, max(most / spread, first))), min(grown * spread, most)]  # they spread below the bound
    return min(bounds), max(bounds)


def a_retry_waits_for_its_delay(story):
    steps_ms = sum(abs(by_ms) for _, by_ms in story.facts.clock_steps)
    for row, tried in _retries(story):
        execution = story.execution_of.get(row.id)
        if execution and execution.clock + steps_ms < tried[-1].finished_at + _delays(story, tried)[0]:
            yield f"{describe(row)} started {execution.clock - tried[-1].finished_at} ms after the attempt before"


def a_retry_waits_no_longer_than_its_delay(story):
    for row, tried in _retries(story):
        ready, stored_at = story.facts.first_plans[row.id]
        if not story.facts.clock_steps and ready > max(tried[-1].finished_at + _delays(story, tried)[1], stored_at):
            yield f"{describe(row)} was planned for {ready - tried[-1].finished_at} ms after the attempt before"


def only_what_went_wrong_is_retried(story):
    for row, tried in _retries(story):
        if row.id in story.execution_of and (tried[-1].state not in RETRIED or _choice(story, tried[-1]) == "never"):
            yield f"{describe(row)} started after {describe(tried[-1])}"


def what_went_wrong_is_retried(story):
    for rows in story.shards.values():
        last, job = rows[-1], rows[-1].job
        if last.state not in RETRIED or sum(map(_counts, rows)) > min(spec["retries"] for spec in story.specs(job)):
            continue
        is_final = last.reason == "bad_items" or _choice(story, last) == "never" or has_chosen_executor(story, last)
        is_called_off = (
            story.requests("kill", job) or story.ever(job, "overlap", "replace") or story.may_be_stopped(job)
        )
        has_come_back = any(each.id in story.lost_at and each.state != "lost" for each in story.rows_of[job])
        if not (is_final or is_called_off or has_come_back or story.reruns(last)):
            yield f"{describe(last)} was not retried"


CHECKS = [
    a_retry_waits_for_its_delay,
    a_retry_waits_no_longer_than_its_delay,
    only_what_went_wrong_is_retried,
    what_went_wrong_is_retried,
]
