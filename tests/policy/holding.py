"""What the tests of held calls share."""

import json
import urllib.request
import uuid

from tests.harness import PATIENCE


def enrol(broker, *allow, **options):
    return broker.enrol(f"agent-{uuid.uuid4().hex[:8]}", *allow, **options)


def runs(path):
    return len(path.read_text().split()) if path.exists() else 0


def over_mcp(broker, token, tool, arguments, key=None):
    """One tool call at the MCP door. Returns its result."""
    params = {"name": tool, "arguments": arguments} | ({"_meta": {"substrate/idempotencyKey": key}} if key else {})
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    request = urllib.request.Request(f"{broker.http}/mcp", body, {"authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
        return json.load(answer)["result"]
