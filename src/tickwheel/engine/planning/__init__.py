"""Which due times there are, which of them are too late, and the wheel on which they wait."""
