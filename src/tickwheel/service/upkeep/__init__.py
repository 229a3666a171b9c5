"""Retention and the doctor."""
