"""The config's `metrics`."""

from substrate.config.types import Section, Setting


class MetricsSettings(Section):
    anonymous: bool = False
    """Serve /metrics to anyone who can reach it, and not only to agents with the right admin.metrics."""


METRICS = Setting("metrics", MetricsSettings, MetricsSettings())
