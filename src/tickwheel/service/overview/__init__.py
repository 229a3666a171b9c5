"""The state of the cluster in short."""
