"""Asks an OPA server about a call. Whatever is not a clear verdict refuses."""

from __future__ import annotations

import asyncio
import logging
import os
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.proxies import Network
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.config.variables import UnsetVariable, expand
from substrate.policy.rules.settings import OPA, OpaSettings, Verdict
from substrate.policy.rules.verdict import Finding
from substrate.store.outgoing.exchange import transport_for

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger("substrate.rules")

_LARGEST_ANSWER, _CONNECTIONS = 2**16, 16


class _Silent(Exception):
    """Says why, without the address, which an agent is not to learn."""


class Opa:
    """It keeps its connections, which the outgoing guard does not. It dials only the config's own address."""

    def __init__(self) -> None:
        self._transport: httpx2.AsyncBaseTransport | None = None
        self._turns = asyncio.Semaphore(_CONNECTIONS)

    async def ask(self, settings: OpaSettings, folder: Path, question: JsonObject) -> Finding:
        observed = settings.mode == "observe"
        try:
            answer = await self._post(settings, folder, strictjson.dump({"input": question}))
        except _Silent as why:
            log.warning("OPA gave no verdict: %s.", why)
            # Retryable, so that an approved call waits for the server instead of losing its approvals.
            return Finding.undecided(OPA, str(why), observed, Reason.FETCH_FAILED)
        return read_answer(answer, observed)

    async def close(self) -> None:
        if self._transport:
            await self._transport.aclose()

    async def _post(self, settings: OpaSettings, folder: Path, body: bytes) -> bytes:
        import httpx2

        try:
            # A bare transport logs no URL, and follows no redirect.
            transport = self._transport = self._transport or transport_for(Network.of(os.environ))
            headers = {name: expand(value, os.environ, folder=folder) for name, value in settings.headers.items()}
            url = expand(settings.url, os.environ, folder=folder)
            request = httpx2.Request("POST", url, headers=headers | {"content-type": "application/json"}, content=body)
            async with asyncio.timeout(settings.timeout), self._turns:
                with suppress(httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError):
                    return await _exchange(transport, request)  # the server may have closed a kept connection
                return await _exchange(transport, request)
        except TimeoutError:
            raise _Silent(f"the OPA server did not answer within {format_duration(settings.timeout)}") from None
        except UnsetVariable as unset:
            raise _Silent(f"the broker's variable {unset.name} is not set") from None
        except SubstrateError:
            raise _Silent("a file that its settings name cannot be read") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            raise _Silent(f"the OPA server cannot be reached ({type(error).__name__})") from None


async def _exchange(transport: httpx2.AsyncBaseTransport, request: httpx2.Request) -> bytes:
    async with aclosing(await transport.handle_async_request(request)) as response:
        if response.status_code != 200:
            raise _Silent(f"the OPA server answered HTTP {response.status_code}")
        body = b""
        async for chunk in response.aiter_raw():
            if len(body := body + chunk) > _LARGEST_ANSWER:
                return b""
        return body


def read_answer(answer: bytes, observed: bool) -> Finding:
    try:
        document = strictjson.parse(answer)
    except (ValueError, SubstrateError):
        document = None
    if isinstance(document, dict) and "result" not in document:
        return Finding.undecided(OPA, "the OPA server's decision is undefined", observed)
    result = _spelled_out(document["result"]) if isinstance(document, dict) else {}
    if result == {"then": "allow"}:
        return Finding(OPA, "allow", observed)
    try:
        return Finding.of(OPA, Verdict.model_validate(result), observed)
    except ValidationError:
        return Finding.undecided(OPA, "the OPA server's answer is not a verdict", observed)


def _spelled_out(result: Any) -> Any:
    if isinstance(result, bool):
        return {"then": "allow" if result else "deny"}
    return {"then": result} if isinstance(result, str) else result
