"""The web console."""

from fastapi import FastAPI

from tickwheel.service.core import Services


def mount(app: FastAPI, services: Services) -> None:
    """Add this face's routes."""
