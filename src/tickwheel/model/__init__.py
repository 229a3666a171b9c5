"""Jobs, runs and their states: plain data and its rules."""
