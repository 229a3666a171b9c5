"""How the engine reaches executors, and one node another."""

NUDGE_PATH = "/internal/nudge"
RELAYED_HEADER = "Tickwheel-Relayed"
