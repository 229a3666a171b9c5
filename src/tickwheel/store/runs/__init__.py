"""Runs: what a leader writes, the notes that reach it, and what users read."""
