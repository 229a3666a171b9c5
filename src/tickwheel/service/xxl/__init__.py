"""Compatibility with XXL-JOB: its executors, its management calls, and importing from it."""
