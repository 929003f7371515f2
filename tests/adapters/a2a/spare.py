"""A fallback for a wrapped agent, which knows only the listed arguments."""

import substrate


@substrate.tool
def reply(text: str, conversation: str = "") -> str:
    """Stand in for the agent."""
    return f"Spare: {text}"
