"""Wires the parts together: `node` is a broker with no socket, `serve` adds listeners, `embedded` adds clients."""
