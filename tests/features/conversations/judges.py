"""Tools for protocols under test."""

import substrate


@substrate.tool
def on_topic(goal: str, text: str) -> dict[str, bool]:
    if text == "crash":
        raise substrate.ToolError("The judge is out.")
    return {"ok": any(word in text for word in goal.split())}


@substrate.tool
def run_tests(passing: bool = True, crash: bool = False) -> dict[str, bool]:
    if crash:
        raise substrate.ToolError("The tests could not be run.")
    return {"passed": passing}
