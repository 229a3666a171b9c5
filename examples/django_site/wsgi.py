"""The same jobs inside the web process itself, for a site too small for a second one. Give `wsgi:application` to a
WSGI server that imports it after forking."""

import atexit
import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
application = get_wsgi_application()

from jobs import executor  # noqa: E402  (models can be imported only once Django is set up)

executor.options["django"] = True
executor.start()
atexit.register(executor.stop)
