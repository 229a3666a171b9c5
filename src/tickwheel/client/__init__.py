"""The typed client of the REST API."""

from tickwheel.client.asynchronous import AsyncClient
from tickwheel.client.connection import DEFAULT_SERVER
from tickwheel.client.core import Client

__all__ = ["DEFAULT_SERVER", "AsyncClient", "Client"]
