"""Stands in for a model that reads a skill and answers with what it read."""

import substrate


@substrate.tool
def chat(messages: list[dict], tools: list[dict]) -> dict:
    if messages[-1]["role"] == "tool":
        return {"content": messages[-1]["content"]}
    return {"tool_calls": [{"name": "team__read", "arguments": {"uri": messages[-1]["content"]}}]}
