"""An app's executors: who they are, how much room they have, and the rules by which each kind is sent runs."""
