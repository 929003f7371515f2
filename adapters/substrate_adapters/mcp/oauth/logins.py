"""A login as it is kept, and its refresh."""

import asyncio
import logging

from pydantic import BaseModel

from substrate.base.backoff import retry
from substrate.store.vault import Kept
from substrate_adapters.mcp.oauth.authority import Authority
from substrate_adapters.mcp.oauth.bearer import Bearer
from substrate_adapters.mcp.oauth.challenge import Challenge
from substrate_adapters.mcp.oauth.context import OAuthContext
from substrate_adapters.mcp.oauth.registration import Client
from substrate_adapters.mcp.oauth.tokens import Denied, Tokens, obtain, revoke
from substrate_adapters.mcp.upstream.failures import Failure, LoginNeeded

log = logging.getLogger("substrate.mcp")

KIND = "login"

# Longer than the guard lets a request take.
_CLAIM_SECONDS = 20
_WHILE_ANOTHER_REFRESHES = 0.1


class Login(BaseModel, frozen=True):
    id: str
    """It outlasts refreshes, and tells one login of a holder from the next."""
    widens: str | None = None
    """The id of the login that it was made to add scopes to."""
    authority: Authority
    client: Client
    scopes: tuple[str, ...]
    tokens: Tokens | None
    """None once it has ended. The rest stays, so that its agent does not silently fall back on a shared login."""

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    async def obtain(self, context: OAuthContext, grant: dict[str, str]) -> Tokens:
        scopes = self.scopes if self.authority.vendor.scopes_name_resource else ()
        return await obtain(context, self.authority, self.client, grant | {"scope": " ".join(scopes)})


async def read_login(context: OAuthContext, holder: str) -> Login | None:
    kept = await context.vault.get(context.label(KIND, holder))
    return Login.model_validate_json(kept.value) if kept else None


async def end_login(context: OAuthContext, holder: str) -> tuple[bool, bool]:
    """Returns whether there was one, and whether its authorization server has confirmed the end of its tokens."""
    login = await read_login(context, holder)
    existed = await context.vault.delete(context.label(KIND, holder))
    return existed, bool(login and login.tokens and await revoke(context, login.authority, login.client, login.tokens))


class LoginBearer(Bearer):
    """It reads the vault for each request, and so sees at once what another node has done."""

    def __init__(self, context: OAuthContext, holder: str) -> None:
        super().__init__(context)
        self._holder = holder
        self._label = context.label(KIND, holder)

    async def _stored(self) -> Tokens | None:
        login = await read_login(self.context, self._holder)
        if login and not login.tokens:
            raise self._needs("has ended the login")
        return login.tokens if login else None

    def _can_answer(self, challenge: Challenge, refused: Tokens | None) -> bool:
        return bool(refused and refused.refresh) and not challenge.wants_more

    def _refusal(self, challenge: Challenge, refused: Tokens | None) -> Failure | None:
        if challenge.wants_more and refused:
            return self._needs("needs a login with more scopes", challenge.scopes)
        if refused:
            return self._needs("no longer accepts the login")
        return self._needs(None) if challenge.bearer or self.context.endpoint.oauth else None

    async def _replace(self, old: Tokens | None) -> None:
        """A refresh token may be good for one use, so only the node that wins the claim spends it."""
        vault = self.context.vault
        while kept := await vault.get(self._label):
            login = Login.model_validate_json(kept.value)
            if login.tokens is None or login.tokens != old:
                return
            if await vault.claim(self._label, kept, _CLAIM_SECONDS):
                await self._refresh(kept, login, login.tokens)
                return
            await asyncio.sleep(_WHILE_ANOTHER_REFRESHES)

    async def _refresh(self, kept: Kept, login: Login, old: Tokens) -> None:
        tokens: Tokens | None = old
        grant = {"grant_type": "refresh_token", "refresh_token": old.refresh or ""}
        try:
            new = await login.obtain(self.context, grant)
            tokens = new.model_copy(update={"refresh": new.refresh or old.refresh})
        except Denied as denial:
            log.warning("%s: a login could not be refreshed. %s", self.context.name, denial.message)
            tokens = None if denial.for_good else old
            raise self._needs("would not renew the login") from None
        finally:
            # The old refresh token may be spent, so the new one is held in memory for as long as the store refuses it.
            renewed = login.model_copy(update={"tokens": tokens}).encode()
            await retry(lambda: self.context.vault.replace(self._label, kept, renewed), longest=0.5)

    def _needs(self, fault: str | None, scopes: tuple[str, ...] = ()) -> LoginNeeded:
        return LoginNeeded(self.context.name, self._holder, fault, scopes)
