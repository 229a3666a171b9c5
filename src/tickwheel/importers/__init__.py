"""Reading what other schedulers hold."""
