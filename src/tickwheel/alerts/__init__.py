"""Incidents, and the delivery of news about them. The engine only leaves rows in `failures`, and never waits."""
