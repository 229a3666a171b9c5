"""When jobs are due: pure functions of time. Instants are whole milliseconds since 1970."""

from tickwheel.schedule.base import Every, Schedule
from tickwheel.schedule.cron import cron_schedule
from tickwheel.schedule.zones import load_zone

__all__ = ["Every", "Schedule", "cron_schedule", "load_zone"]
