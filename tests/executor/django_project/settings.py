"""A Django project for test_django.py. `MORE_SETTINGS` is JSON that replaces settings."""

import json
import os

import django

INSTALLED_APPS = ["tickwheel.django", "shop", "mail", *(["django_tasks"] if django.VERSION < (6,) else [])]
DATABASES = {
    alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{os.environ['SCRATCH']}/{alias}.db"}
    for alias in ("default", "other")
}
USE_TZ = True
TIME_ZONE = "Asia/Shanghai"
TICKWHEEL = {"APP": os.environ.get("APP", "shop"), "PROCESSES": 1}
TASKS = {
    "default": {
        "BACKEND": "tickwheel.django.backend.TickwheelBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"JOBS": {"shop.tasks.flaky": {"retries": 2, "retry_delay": "10ms"}}},
    }
}
globals().update(json.loads(os.environ.get("MORE_SETTINGS", "{}")))
