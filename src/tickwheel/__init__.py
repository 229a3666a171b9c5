"""Tickwheel: a distributed job scheduler."""
