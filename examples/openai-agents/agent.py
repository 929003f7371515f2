"""An OpenAI Agents SDK agent that gets its tools from the MCP door. Usage: SUBSTRATE_TOKEN=... python agent.py [URL]"""

import asyncio
import os
import sys

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ScriptedModel, assistant_message, function_call

SCRIPT = [
    ("clock__get_current_time", {"timezone": "Europe/Lisbon"}),
    ("billing__refund", {"order": "A-1003", "amount": -10}),  # the broker refuses this one
    ("billing__refund", {"order": "A-1003", "amount": 10}),
]


def scripted_model() -> ScriptedModel:
    """Stands in for a real model, and keeps what one would be given."""
    calls = [[function_call(name, arguments, call_id=f"call-{n}")] for n, (name, arguments) in enumerate(SCRIPT)]
    return ScriptedModel([*calls, [assistant_message("Refunded.")]])


async def main(url: str, token: str) -> None:
    model = scripted_model()
    params = {"url": url, "headers": {"Authorization": f"Bearer {token}"}}
    # The SDK's own five seconds would cut short a slow tool, or the first start of a wrapped server.
    async with MCPServerStreamableHttp(params, client_session_timeout_seconds=60) as door:
        agent = Agent(name="support", model=model, mcp_servers=[door])
        result = await Runner.run(agent, "Note the time in Lisbon, and refund 10 of order A-1003.")

    first, *later = model.calls
    print("tools:", ", ".join(tool.name for tool in first.tools))
    for turn in later:
        print("the model reads:", *(" ".join(part["text"].split()) for part in turn.input[-1]["output"]))
    print("answer:", result.final_output)


if __name__ == "__main__":
    set_tracing_disabled(True)
    token = os.environ.get("SUBSTRATE_TOKEN") or sys.exit("Set SUBSTRATE_TOKEN=$(substrate token create support).")
    asyncio.run(main(sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:7451/mcp", token))
