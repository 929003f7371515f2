"""Callers and providers that speak other protocols than gRPC."""

import json
import uuid
from importlib.util import find_spec

import httpx2

from substrate.base.names import OPERATOR
from substrate.base.strictjson import JsonObject
from substrate.cli.demo.stage import TIMEOUT, Stage
from substrate.model.call import Call

_LIBRARIES = {"a2a": ["a2a"], "didcomm": ["joserfc", "Crypto", "did_peer_2", "did_peer_4", "nacl"]}


def has_extra(name: str) -> bool:
    return all(map(find_spec, _LIBRARIES[name]))


def missing_extras() -> str:
    """Advice, or nothing if every bridge can be shown."""
    missing = ",".join(name for name in _LIBRARIES if not has_extra(name))
    return missing and f"For more bridges: pip install 'substrate-broker[{missing}]'"


class HttpAgent:
    """An agent with only a token and an HTTP library. Its methods return the door's answer, be it a refusal."""

    def __init__(self, stage: Stage, name: str) -> None:
        headers = {"authorization": f"Bearer {token_for(stage, name)}"}
        self._http = httpx2.Client(base_url=stage.http_url, headers=headers, timeout=TIMEOUT, trust_env=False)
        stage.on_stop(self._http.close)

    def over_mcp(self, tool: str, arguments: JsonObject) -> JsonObject:
        """An MCP tool result."""
        params = {"name": tool.replace(".", "__", 1), "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return self._post("/mcp", request, {"accept": "application/json"}, "result")

    def over_a2a(self, tool: str, arguments: JsonObject) -> JsonObject:
        """An A2A task."""
        provider, _, skill = tool.partition(".")
        parts = [{"text": json.dumps(arguments), "mediaType": "application/json"}]
        message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "metadata": {"skill": skill}, "parts": parts}
        return self._post(f"/a2a/{provider}/message:send", {"message": message}, {"a2a-version": "1.0"}, "task")

    def _post(self, path: str, body: JsonObject, headers: dict[str, str], member: str) -> JsonObject:
        answer: JsonObject = self._http.post(path, json=body, headers=headers).raise_for_status().json()[member]
        return answer


def token_for(stage: Stage, agent: str) -> str:
    return str(stage.client(OPERATOR).call("admin.token_create", {"name": agent}).value["token"])


def start_carrier(stage: Stage) -> Stage:
    """Another organisation's broker, which stops with this one."""
    carrier = Stage(stage.home.path / "carrier")
    stage.on_stop(carrier.stop)
    carrier.start("carrier.yaml")
    return carrier


def pair(shop: Stage, carrier: Stage) -> None:
    """Over DIDComm, the shop gets `carrier.parcels.*`, and the carrier may ask what was paid."""
    invitation = carrier.run("didcomm", "invite", "shop", "--provides", "--allow", "parcels.*").strip()
    shop.run("didcomm", "accept", "carrier", invitation, "--allow", "billing.balance")


def ask_as_carrier(carrier: Stage, tool: str, arguments: JsonObject) -> Call:
    return carrier.client(OPERATOR).call(f"shop.{tool}", arguments, check=False)


def wrap_forecast(shop: Stage, carrier: Stage) -> None:
    """Over A2A, the shop gets `forecast.send`."""
    token = shop.home.path / "forecast.token"
    token.write_text(token_for(carrier, "customer"))
    header = f"Authorization: Bearer ${{file:{token}}}"
    shop.run("a2a", "wrap", "forecast", f"{carrier.http_url}/a2a/forecast", "--header", header)
