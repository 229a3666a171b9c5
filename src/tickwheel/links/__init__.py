"""How the engine reaches executors, and one node another."""
