"""A modern client's requests, each of which stands alone."""

from contextlib import suppress

from substrate.adapter import SubstrateError
from substrate.doors.relay.messages import Relayed
from substrate_adapters.mcp import protocol
from substrate_adapters.mcp.bridge.link import Link, Listener
from substrate_adapters.mcp.headers import Mirrors, mirrors_of, request_headers


class Modern:
    def __init__(self, link: Link, client: Listener) -> None:
        self._link = link
        self._client = client
        self._mirrors: dict[str, Mirrors] = {}
        self._since: str | None = None

    async def request(self, message: Relayed) -> Relayed:
        """Cancelling this hangs up, which is how the door is told."""
        headers = self._headers(message)
        response = await self._post(message, headers)
        # Few tools have their arguments repeated in headers, so schemas are fetched only once the door insists.
        if message.method == "tools/call" and response.error.get("code") == protocol.HEADER_MISMATCH:
            await self._learn_mirrors()
            if self._headers(message) != headers:
                return await self._post(message, self._headers(message))
        return response

    async def tell(self, notification: Relayed) -> None:
        with suppress(SubstrateError):
            await self._link.post(notification, self._headers(notification), self._client)

    async def _post(self, message: Relayed, headers: dict[str, str], path: str | None = None) -> Relayed:
        headers = headers | {protocol.SINCE: self._since or "0"}
        answer = await self._link.patiently(lambda: self._link.post(message, headers, self._client, path))
        self._since = self._since or answer.time
        return answer.required()

    def _headers(self, message: Relayed) -> dict[str, str]:
        name = str(message.params.get("name"))
        mirrors = self._mirrors.get(name) or self._mirrors.get(name.replace(".", "__", 1))
        headers = request_headers(
            str(message.method), message.params, mirrors if message.method == "tools/call" else None
        )
        headers["mcp-protocol-version"] = str(message.meta[protocol.VERSION])
        # What HTTP cannot carry is left out, and the door then names it.
        return {
            name: text
            for name, text in headers.items()
            if text.isascii() and text.isprintable() and text == text.strip()
        }

    async def _learn_mirrors(self) -> None:
        listing = Relayed.of(id=0, method="tools/list", params={"_meta": protocol.modern_meta({})})
        unabridged = self._link.path.partition("?")[0]
        response = await self._post(listing, self._headers(listing), unabridged)
        for tool in response.result.get("tools", ()):
            with suppress(ValueError, RecursionError):
                self._mirrors[tool["name"]] = mirrors_of(tool.get("inputSchema"))
