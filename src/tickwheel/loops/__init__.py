"""What background loops are made of: alarms to sleep on, owned tasks, and pacing for long work."""
