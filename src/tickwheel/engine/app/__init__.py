"""The state of one app, and the only code that changes a run. It does no I/O and reads no clock."""
