"""The tools of the manual's refund."""

from typing import Any

import substrate


@substrate.tool
def get_order(id: str) -> dict[str, Any]:
    return {"total": 40, "email": f"{id}@example.com"}


@substrate.tool
def refund(amount: int) -> dict[str, int]:
    return {"refunded": amount}


@substrate.tool
def charge(amount: int) -> dict[str, int]:
    return {"charged": amount}


@substrate.tool
def send(to: str) -> str:
    if to.startswith("nobody"):
        raise substrate.ToolError("No such\naddress.\x1b[2J")
    return "sent"
