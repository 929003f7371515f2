"""The tools of the carrier, which has a broker of its own."""

import substrate


@substrate.tool
def quote(kilos: int) -> int:
    """Price a parcel."""
    return 4 + 2 * kilos
