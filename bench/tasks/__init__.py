"""Benchmarks of work on request: tasks, timers and fan-out."""
