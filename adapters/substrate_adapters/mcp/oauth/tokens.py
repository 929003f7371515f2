"""The requests that yield tokens, and the one that ends them."""

import re
import time
from contextlib import suppress
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from substrate.adapter import JsonObject, Reason, Secrets, SubstrateError
from substrate.store.outgoing.exchange import Fetched
from substrate_adapters.mcp.oauth.authority import Authority
from substrate_adapters.mcp.oauth.context import OAuthContext, failed
from substrate_adapters.mcp.oauth.registration import Client, complaint, proof

_SENDABLE = re.compile(r"[\x21-\x7e]+")
_SECRET_FIELDS = ("code", "code_verifier", "refresh_token", "client_secret", "client_assertion")
# The standard's word for a refresh token that is no longer good, GitHub's, and Slack's.
_ENDED = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")
_REMEDIES = {
    "invalid_target|AADSTS901002|AADSTS9010010": "Set `oauth.resource` to its name at the issuer, or to false.",
    "AADSTS50194": "Set `oauth.issuer` to your own tenant's, which has its id in place of `common` or `organizations`.",
    "Offline tokens not allowed": "Set `oauth.offline` to false, or have the issuer allow them.",
}
_EARLIEST_RENEWAL = 60
_LONGEST_COMPLAINT = 300


class Tokens(BaseModel, frozen=True):
    access: str = Field(repr=False)
    refresh: str | None = Field(None, repr=False)
    renew_at: float | None = None
    """A little before `expires_at`, so that a token does not expire on its way."""
    expires_at: float | None = None

    def due(self, now: float) -> bool:
        return self.renew_at is not None and self.renew_at <= now

    def expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class Denied(SubstrateError):
    """The authorization server understood, and response no."""

    def __init__(self, message: str, code: object) -> None:
        super().__init__(Reason.LOGIN_FAILED, message)
        self.for_good = code in _ENDED


async def obtain(context: OAuthContext, authority: Authority, client: Client, grant: dict[str, str]) -> Tokens:
    asked_at = time.time()
    fields = grant | {"resource": authority.resource_parameter(context.settings)}
    answer, hidden = await _post(context, authority, client, authority.token_endpoint, fields)
    response = answer.json()
    # Some servers report an error with the status 200.
    if answer.ok and "error" not in response:
        return _read(response, asked_at, authority.issuer)
    why = hidden.hide(complaint(answer))[:_LONGEST_COMPLAINT]
    message = f"{authority.issuer} gave no token ({why}).{remedy(why)}"
    if answer.status >= 500 or answer.status == 429 or "error" not in response:
        raise SubstrateError(Reason.FETCH_FAILED, message)
    raise Denied(message, response["error"])


def remedy(complaint: str) -> str:
    """A sentence to add to an authorization server's refusal, if a setting answers it."""
    return next((f" {advice}" for pattern, advice in _REMEDIES.items() if re.search(pattern, complaint)), "")


async def revoke(context: OAuthContext, authority: Authority, client: Client, tokens: Tokens) -> bool:
    """Whether the authorization server has confirmed it."""
    if authority.revocation_endpoint:
        kind = "refresh_token" if tokens.refresh else "access_token"
        fields = {"token": tokens.refresh or tokens.access, "token_type_hint": kind}
        with suppress(SubstrateError):
            return (await _post(context, authority, client, authority.revocation_endpoint, fields))[0].ok
    return False


async def _post(
    context: OAuthContext, authority: Authority, client: Client, url: str, fields: dict[str, str]
) -> tuple[Fetched, Secrets]:
    """The answer, and the secrets that it might quote."""
    credentials, headers = proof(client, context.settings, authority, url)
    form = {name: value for name, value in (fields | credentials).items() if value}
    answer = await context.post(url, "application/x-www-form-urlencoded", urlencode(form).encode(), headers)
    sent = [*map(form.get, _SECRET_FIELDS), client.secret, context.settings.client_secret]
    return answer, Secrets([*filter(None, sent), *(value.removeprefix("Basic ") for value in headers.values())])


def _read(response: JsonObject, asked_at: float, issuer: str) -> Tokens:
    if "access_token" not in response and isinstance(of_user := response.get("authed_user"), dict):  # Slack's
        response = of_user
    access, refresh = response.get("access_token"), response.get("refresh_token")
    if not isinstance(access, str) or not _SENDABLE.fullmatch(access):
        raise failed(f"{issuer} answered with no usable access token.")
    if str(response.get("token_type")).lower() == "dpop":
        raise failed(f"{issuer} issues DPoP tokens, and the broker can only send bearer tokens.")
    tokens = Tokens(access=access, refresh=refresh if isinstance(refresh, str) and refresh else None)
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if 0 < (lifetime := float(response["expires_in"])) < 2**40:
            ends = asked_at + lifetime
            return tokens.model_copy(
                update={"expires_at": ends, "renew_at": ends - min(lifetime / 4, _EARLIEST_RENEWAL)}
            )
    return tokens
