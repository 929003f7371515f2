"""The operator's tools for API tokens."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.config.types import Duration, Name
from substrate.kernel.agents import rows
from substrate.kernel.agents.agent import Token
from substrate.kernel.agents.delegation import check_credential
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.roster import Roster
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate_identity.tokens import hash_api_token, new_api_token


class TokenView(BaseModel):
    id: str
    agent: str
    label: str | None
    state: Literal["active", "expired", "revoked"]
    created: str
    expires: str | None


class NewToken(TokenView):
    token: str


class TokenList(BaseModel):
    tokens: list[TokenView]


class TokenTools:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @builtin("admin.token_create", Kind.CHANGE, object="name", secret="token")
    async def create(
        self,
        call: BuiltinCall,
        name: Name,
        ttl: Duration | None = None,
        label: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")] | None = None,
    ) -> NewToken:
        """Issue a bearer token for an agent. It is shown this once, and without `ttl` lasts until it is revoked."""
        (token_id, secret), now = new_api_token(), now_ms()
        async with self._registry.changing(call.tx) as roster:
            check_credential(call, roster, roster.active(name))
            expires_ms = now + round(ttl * 1000) if ttl else None
            token = Token(token_id, name, label, now, expires_ms, revoked=False)
            await rows.add_token(call.tx, token, hash_api_token(secret))
        return NewToken(**_view(token, roster).model_dump(), token=secret)

    @builtin("admin.token_list", Kind.QUERY, object="name")
    async def list_tokens(self, name: Name | None = None) -> TokenList:
        """List the tokens of one agent or of all. The secrets themselves are not kept."""
        roster = self._registry.roster
        owner = name and roster.named(name).name
        return TokenList(
            tokens=[_view(token, roster) for token in roster.tokens.values() if owner in (None, token.agent)]
        )

    @builtin("admin.token_revoke", Kind.CHANGE)
    async def revoke(self, call: BuiltinCall, id: str) -> TokenView:
        """End one token, and the streams that were opened with it."""
        async with self._registry.changing(call.tx) as roster:
            if id not in roster.tokens:
                raise SubstrateError(Reason.NOT_FOUND, "No token has that id. `substrate token list` shows the ids.")
            await rows.revoke_token(call.tx, id)
        return _view(replace(roster.tokens[id], revoked=True), roster)


def _view(token: Token, roster: Roster) -> TokenView:
    revoked = token.revoked or roster.agents[token.agent].state == "revoked"
    expired = token.expires_ms is not None and token.expires_ms <= now_ms()
    return TokenView(
        id=token.id,
        agent=token.agent,
        label=token.label,
        state="revoked" if revoked else "expired" if expired else "active",
        created=rfc3339(token.created_ms),
        expires=rfc3339(token.expires_ms) if token.expires_ms else None,
    )
