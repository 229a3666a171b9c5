"""The model of Tickwheel's promises. It imports nothing from Tickwheel."""

from tests.simulation.model import endings, fires, starts, waits
from tests.simulation.model.story import Story

CHECKS = [*endings.CHECKS, *starts.CHECKS, *fires.CHECKS, *waits.CHECKS]


def judge(history, facts):
    """By the name of each check that fails, its first complaint."""
    story = Story(history, facts)
    return {check.__name__: complaint for check in CHECKS if (complaint := next(check(story), None))}
