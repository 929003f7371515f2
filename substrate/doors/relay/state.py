"""A broker's servers end with it. A client that carries on with the next broker is told so before it finds out."""

from __future__ import annotations

import re

from substrate.doors.relay.messages import Relayed, members

_BUILT_IN = ("substrate", "admin")  # whose state is in the store
_CALL = "tools/call"
_READS = ("resources/read", "prompts/get")
_GONE = (
    "The broker restarted, and with it {server}. What earlier calls left in the server's memory is gone. This request "
    "was not carried out: set up again what it depends on, if anything, and then repeat it."
)


class LostState:
    """Knows which servers the client has had results from, and which of those have restarted since."""

    def __init__(self, server: str | None) -> None:
        """`server` is the only one that the client sees, if it sees only one."""
        self._server = server
        self._used: set[str] = set()
        self._untold: set[tuple[str, str]] = set()
        self._telling: set[tuple[str, str]] = set()

    def answered(self, request: Relayed, response: Relayed) -> None:
        succeeded = request.method == _CALL and "result" in response.whole and not response.result.get("isError")
        if succeeded and (server := self._server_of(request)) not in _BUILT_IN:
            self._used.add(server)

    def lose(self) -> None:
        # Clients read resources by themselves, and an error that only such a read got would never reach the model.
        self._untold |= {(_CALL, server) for server in self._used}
        self._untold |= {(method, "") for method in _READS if self._used}
        self._used.clear()

    def refusal(self, request: Relayed) -> Relayed | None:
        """The answer to a request that may count on what is gone. Those that are in hand together all get it."""
        if not self._untold:
            return None
        server = self._server_of(request) if request.method == _CALL else ""
        if (kind := (str(request.method), server)) not in self._untold:
            return None
        self._telling.add(kind)
        text = _GONE.format(server=f"the server {name}" if (name := server or self._server) else "its servers")
        if request.method != _CALL:
            return Relayed.failure(request.id, "STATE_LOST", text)
        result = {"content": [{"type": "text", "text": f"STATE_LOST: {text}"}], "isError": True}
        return Relayed.of(id=request.id, result=result | ({"resultType": "complete"} if request.is_modern else {}))

    def told(self) -> None:
        self._untold -= self._telling
        self._telling.clear()

    def _server_of(self, call: Relayed) -> str:
        name = call.params.get("name")
        if name == "call_tool":
            name = members(call.params.get("arguments")).get("name")
        return self._server or re.split(r"__|\.", str(name), maxsplit=1)[0]
