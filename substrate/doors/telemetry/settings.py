"""The config's `metrics`."""

from substrate.config.types import Section


class MetricsSettings(Section):
    anonymous: bool = False
    """Serve /metrics to anyone who can reach it, and not only to agents with the right admin.metrics."""
