"""Each feature at a large size, through the API and the CLI. `python -m bench.interfaces --help` lists the cases."""
