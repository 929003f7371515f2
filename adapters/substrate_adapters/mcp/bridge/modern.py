"""A modern client's requests, each of which stands alone."""

import asyncio
from contextlib import suppress

from substrate.adapter import Backoff, JsonObject, SubstrateError
from substrate_adapters.mcp import protocol
from substrate_adapters.mcp.bridge.link import Link, Unsent
from substrate_adapters.mcp.bridge.messages import Message, Say, members
from substrate_adapters.mcp.headers import Mirrors, mirrors_of, request_headers

_LONGEST_PAUSE = 1.0


class Modern:
    def __init__(self, link: Link, say: Say) -> None:
        self._link = link
        self._say = say
        self._mirrors: dict[str, Mirrors] = {}

    async def request(self, message: Message) -> Message:
        """Cancelling this hangs up, which is how the door is told."""
        if message.method == protocol.LISTEN:
            return await self._listen(message)
        headers = self._headers(message)
        response = await self._post(message, headers, self._say)
        # Few tools have their arguments repeated in headers, so schemas are fetched only once the door insists.
        if message.method == "tools/call" and response.error.get("code") == protocol.HEADER_MISMATCH:
            await self._learn_mirrors()
            if self._headers(message) != headers:
                return await self._post(message, self._headers(message), self._say)
        return response

    async def _post(self, message: Message, headers: dict[str, str], say: Say, path: str | None = None) -> Message:
        return (await self._link.patiently(lambda: self._link.post(message, headers, say, path))).required()

    def _headers(self, message: Message) -> dict[str, str]:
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
        listing = Message.of(id=0, method="tools/list", params={"_meta": protocol.modern_meta({})})
        unabridged = self._link.path.partition("?")[0]
        response = await self._post(listing, self._headers(listing), self._say, unabridged)
        for tool in members(response.whole.get("result")).get("tools", ()):
            with suppress(ValueError, RecursionError):
                self._mirrors[tool["name"]] = mirrors_of(tool.get("inputSchema"))

    async def _listen(self, request: Message) -> Message:
        """Once acknowledged, it ends only if the door turns it down. It is safe to repeat, being no call."""
        acknowledged = 0

        def heard(message: Message) -> None:
            nonlocal acknowledged
            acknowledged += message.method == protocol.ACKNOWLEDGED
            if message.method == protocol.ACKNOWLEDGED and acknowledged > 1:
                self._announce_gap(members(message.params.get("notifications")), message.meta)
            else:
                self._say(message)

        backoff, loop = Backoff(), asyncio.get_running_loop()
        while True:
            began, before, absent = loop.time(), acknowledged, False
            try:
                response = await self._post(request, self._headers(request), heard)
                passing = acknowledged > before or response.error.get("code") == protocol.INTERNAL_ERROR
                if not (acknowledged and passing):
                    return response
            except SubstrateError as error:
                if not acknowledged:
                    raise
                absent = isinstance(error, Unsent)
            pause = backoff.after_lasting(loop.time() - began)
            await asyncio.sleep(min(pause, _LONGEST_PAUSE) if absent else pause)

    def _announce_gap(self, agreed: JsonObject, tag: JsonObject) -> None:
        """Anything may have changed while nobody listened."""
        for name in protocol.LISTS:
            if agreed.get(f"{name}ListChanged"):
                self._say(Message.of(method=protocol.NOTIFICATIONS[f"{name}_changed"], params={"_meta": tag}))
        for uri in agreed.get("resourceSubscriptions", ()):
            self._say(Message.of(method=protocol.UPDATED, params={"uri": uri, "_meta": tag}))
