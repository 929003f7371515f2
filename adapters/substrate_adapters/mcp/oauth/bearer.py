"""Puts a token on each request to a server, and gets another when the server refuses it."""

from __future__ import annotations

import logging
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from anyio import TaskHandle

from substrate.adapter import Secrets, SubstrateError
from substrate.base.errors import internal_error
from substrate_adapters.mcp.oauth.challenge import Challenge, union
from substrate_adapters.mcp.oauth.context import OAuthContext
from substrate_adapters.mcp.oauth.discovery import discover, for_client
from substrate_adapters.mcp.oauth.registration import Client
from substrate_adapters.mcp.oauth.tokens import Tokens, obtain
from substrate_adapters.mcp.servers.server import Server
from substrate_adapters.mcp.upstream.failures import Failure, LoginNeeded, Rejected, Unsent

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger("substrate.mcp")

_AFTER_FAILURE = 2.0
# When even a new token is refused, more of them will not help.
_AFTER_FUTILE_RENEWAL = 30.0
_REMEMBERED_TOKENS = 4


class Bearer(ABC):
    """The tokens of one holder at one server. A subclass says where they come from."""

    def __init__(self, context: OAuthContext) -> None:
        self.context = context
        self.challenge: Challenge | None = None
        """The server's last."""
        self.need: LoginNeeded | None = None
        """Why the last request could not be made, if that takes a login."""
        self.sent: deque[str] = deque(maxlen=_REMEMBERED_TOKENS)
        self._renewal: TaskHandle[Failure | None] | None = None
        self._retry_at = self._futile_until = -math.inf

    def with_tokens(self, server: Server) -> Server:
        """The same server, reached with these tokens, which stay out of what is response about it."""
        target = replace(self.context.endpoint, bearer=self)
        return replace(server, target=target, secrets=_WithTokens(server.secrets, self.sent))

    async def send(
        self, attempt: Callable[[dict[str, str]], Awaitable[httpx2.Response]], *, optional: bool
    ) -> httpx2.Response:
        """`attempt` makes the request with more headers. The refusal of an `optional` one is no call for a login."""
        try:
            response = await self._send(attempt, optional)
        except LoginNeeded as need:
            self.need = need
            raise
        except SubstrateError as error:
            raise Unsent(error.message) from None
        except Exception:
            self.need = None
            raise
        if not optional:
            self.need = None
        return response

    @abstractmethod
    async def _stored(self) -> Tokens | None:
        """None if the request is to go without. May raise `LoginNeeded`."""

    @abstractmethod
    async def _replace(self, old: Tokens | None) -> None:
        """Get new tokens, unless `old` have been replaced already. Only one of these runs at a time."""

    @abstractmethod
    def _can_answer(self, challenge: Challenge, refused: Tokens | None) -> bool:
        """Whether new tokens could be had, and might satisfy the server."""

    @abstractmethod
    def _refusal(self, challenge: Challenge, refused: Tokens | None) -> Failure | None:
        """None leaves the response to speak for itself."""

    async def _send(
        self, attempt: Callable[[dict[str, str]], Awaitable[httpx2.Response]], optional: bool
    ) -> httpx2.Response:
        tokens = await self._current()
        response = await attempt(self._headers(tokens))
        challenge = self._challenge_in(response)
        if challenge and self._can_answer(challenge, tokens) and time.monotonic() >= self._futile_until:
            await response.aclose()
            tokens = await self._renewed(tokens)
            response = await attempt(self._headers(tokens))
            if (challenge := self._challenge_in(response)) and not challenge.wants_more and not optional:
                self._futile_until = time.monotonic() + _AFTER_FUTILE_RENEWAL
        if challenge and not optional and (failure := self._refusal(challenge, tokens)):
            await response.aclose()
            raise failure
        return response

    async def _current(self) -> Tokens | None:
        tokens = await self._stored()
        if tokens and tokens.due(time.time()) and self._can_answer(Challenge(), tokens):
            try:
                return await self._renewed(tokens)
            except Failure:
                if tokens.expired(time.time()):
                    raise
        return tokens

    async def _renewed(self, old: Tokens | None) -> Tokens | None:
        """All who ask meanwhile share one renewal, and for a moment afterwards, its failure."""
        if self._renewal is None or time.monotonic() >= self._retry_at:
            self._renewal, self._retry_at = self.context.detach(self._renew(old)), math.inf
        if failure := await self._renewal:
            raise failure.with_traceback(None)
        return await self._stored()

    async def _renew(self, old: Tokens | None) -> Failure | None:
        failure: Failure | None = None
        try:
            await self._replace(old)
        except Failure as error:
            failure = error
        except SubstrateError as error:
            failure = Unsent(f"No OAuth token could be had. {error.message}")
        except Exception:
            log.exception("Renewing a token of %s failed", self.context.name)
            failure = Unsent(internal_error().message)
        self._retry_at = time.monotonic() + (_AFTER_FAILURE if failure else 0)
        return failure

    def _headers(self, tokens: Tokens | None) -> dict[str, str]:
        if tokens and tokens.access not in self.sent:
            self.sent.append(tokens.access)
        return {"authorization": f"Bearer {tokens.access}"} if tokens else {}

    def _challenge_in(self, response: httpx2.Response) -> Challenge | None:
        """With either status the server has not acted, so the request may be sent again."""
        if response.status_code in (401, 403):
            challenge = Challenge.parse(response.headers.get("www-authenticate", ""))
            if response.status_code == 401 or challenge.wants_more:
                self.challenge = challenge
                return challenge
        return None


class _WithTokens(Secrets):
    def __init__(self, configured: Secrets, tokens: deque[str]) -> None:
        self._configured = configured
        self._tokens = tokens

    def hide(self, text: str) -> str:
        return self._configured.hide(_of_tokens(*self._tokens).hide(text))

    def screen(self, value: Any) -> Any:
        return self._configured.screen(_of_tokens(*self._tokens).screen(value))


@lru_cache(maxsize=256)
def _of_tokens(*tokens: str) -> Secrets:
    return Secrets(tokens, [("token", token) for token in tokens])


class ClientCredentials(Bearer):
    """The broker gets tokens in its own name. They are kept in memory, as more can always be had."""

    _tokens: Tokens | None = None
    _scopes: tuple[str, ...] = ()
    """Those last asked for, so that a server which is never satisfied is not asked for the same ones again."""

    async def _stored(self) -> Tokens | None:
        return self._tokens

    async def _replace(self, old: Tokens | None) -> None:
        if self._tokens is not old:
            return
        settings, challenge = self.context.settings, self.challenge or Challenge()
        authority = await discover(self.context, challenge)
        wanted = union(self._scopes, challenge.scopes)
        scopes = for_client(self.context, authority, wanted)
        grant = settings.parameters | {"grant_type": "client_credentials", "scope": " ".join(scopes)}
        self._tokens = await obtain(self.context, authority, Client(id=settings.client_id or ""), grant)
        self._scopes = wanted or scopes

    def _can_answer(self, challenge: Challenge, refused: Tokens | None) -> bool:
        if refused is None or refused is not self._tokens or not challenge.wants_more:
            return True
        # Scopes in the config are a ceiling that the server cannot raise.
        return self.context.settings.scopes is None and not set(challenge.scopes) <= set(self._scopes)

    def _refusal(self, challenge: Challenge, refused: Tokens | None) -> Failure:
        if challenge.wants_more:
            wanted = " ".join(challenge.scopes) or "others"
            return Rejected(f"It wants more scopes than its token has: {wanted}. Check its `oauth.scopes`.", 403)
        return Rejected("It refuses the token that its client credentials gave. Check its `oauth`.", 401)
