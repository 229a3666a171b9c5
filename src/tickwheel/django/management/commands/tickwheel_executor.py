"""`manage.py tickwheel_executor`."""

import argparse
import os
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from tickwheel.django.project import TARGET
from tickwheel.errors import TickwheelError
from tickwheel.executor import command


class Command(BaseCommand):
    help = "Run the project's Tickwheel jobs and tasks."
    requires_system_checks = "__all__"

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        command.add_setting_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        connections.close_all()  # those of the system checks; no run uses this thread
        # Worker processes set Django up anew, from the module that `manage.py` or --settings has named.
        module = os.environ.get("DJANGO_SETTINGS_MODULE")
        if not module:
            raise CommandError("worker processes need a settings module; set DJANGO_SETTINGS_MODULE")
        try:
            command.run(argparse.Namespace(**options, target=TARGET, app=None, django=None))
        except TickwheelError as error:
            raise CommandError(str(error)) from None
