"""A backend for Django's Tasks framework. Each task is a job, and each `enqueue` a trigger.

This package is not named `tasks`, since Celery and others import that module of every installed app.
"""

from tickwheel.django.backend.core import TickwheelBackend

__all__ = ["TickwheelBackend"]
