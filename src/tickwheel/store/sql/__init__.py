"""Connections, transactions and the differences between the databases."""
