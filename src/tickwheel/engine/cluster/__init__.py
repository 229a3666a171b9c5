"""Which nodes are alive, and which of them leads which app."""
