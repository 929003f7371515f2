"""The carrier's tools."""

import substrate


@substrate.tool
def book(order: str, kilos: int, call: substrate.Invocation) -> str:
    """Have a parcel collected."""
    return f"{order} ({kilos} kg) is booked for {call.meta.get('substrate/caller')} at {call.agent}."
