"""What the carrier's broker offers as an A2A agent."""

import substrate

_DAYS = {"Berlin": 1, "Lisbon": 3, "Oslo": 2}


@substrate.tool
def arrival(city: str) -> str:
    """Say how long a parcel takes to a city."""
    if city not in _DAYS:
        raise substrate.ToolError(f"No route goes to {city}.")
    return f"Days to {city}: {_DAYS[city]}"
