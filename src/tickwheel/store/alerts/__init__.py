"""Incidents, channels and their outbox."""
