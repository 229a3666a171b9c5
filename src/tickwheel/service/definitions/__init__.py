"""Changing and reading apps, jobs, calendars and channels."""
