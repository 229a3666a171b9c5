"""The model of Tickwheel's promises. It imports nothing from Tickwheel."""

from tests.simulation.model import endings, fan_outs, fires, limits, retries, starts, timers, waits
from tests.simulation.model.story import Story

CHECKS = [check for part in (endings, starts, retries, fires, timers, fan_outs, limits, waits) for check in part.CHECKS]


def judge(history, facts):
    """By the name of each check that fails, its first complaint."""
    story = Story(history, facts)
    return {check.__name__: complaint for check in CHECKS if (complaint := next(check(story), None))}
