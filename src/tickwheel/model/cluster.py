"""What every caller may know about the cluster."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterInfo:
    name: str | None
    zone: str
    """The time zone of the jobs that name none."""
