"""Traces and metrics, both made from calls whose outcomes have been committed. Begin with `metrics` and `export`.

A call can outlive the node that admitted it, so no span is kept open in memory. Its ids are fixed at admission and
stored with its claims, and whichever node records the outcome exports the whole span.
"""
