"""`tickwheel import`."""

from tickwheel.cli.options import group

commands = group("Bring jobs over from other schedulers.")
