"""A server's `oauth` key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from substrate.adapter import Section, Text
from substrate.policy.oidc.settings import HttpsUrl, Scopes

# How MCP clients spell the same things, so that their entries paste unchanged.
_SPELLINGS = {
    "clientId": "client_id",
    "clientSecret": "client_secret",
    "redirectUri": "redirect_uri",
    "scope": "scopes",
}
_PROTOCOLS_OWN = {
    *("response_type", "response_mode", "grant_type", "redirect_uri", "scope", "state", "resource"),
    *("request", "request_uri", "code_challenge", "code_challenge_method"),
    *("client_id", "client_secret", "client_assertion", "client_assertion_type"),
}


def at_port(redirect_uri: str | None, port: object, host: str = "127.0.0.1") -> str:
    """A client that registered the loopback address with no port may come back on any (RFC 8252, section 7.3)."""
    uri = redirect_uri or f"http://{host}/callback"
    for base in ("http://127.0.0.1", f"http://{host}"):
        if f"{uri}/".startswith(f"{base}/"):
            return f"{base}:{port}{uri.removeprefix(base)}"
    return uri


class OAuth(Section):
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """Whether people log in with a browser, or the broker gets tokens in its own name."""
    client_id: Text | None = None
    """Of a client that was registered beforehand. Without one, the broker registers itself at each login."""
    client_secret: Text | None = Field(None, repr=False)
    """That client's secret, if it has one. It is sent as HTTP Basic, or in the form if the issuer takes only that."""
    private_key: Text | None = Field(None, repr=False)
    """A key in PEM for `private_key_jwt`, in place of a secret: RSA, a NIST curve or Ed25519.

    Write it like ${file:key.pem}. If the PEM also holds the certificate, its thumbprint is sent.
    """
    key_id: Text | None = None
    """The `kid` under which the authorization server knows that key."""
    client_metadata_url: HttpsUrl | None = None
    """A client ID metadata document, used in place of registering if the authorization server takes one.

    With an HTTPS `public_url`, the broker serves its own at `/oauth/client.json`.
    """
    issuer: HttpsUrl | None = None
    """The only authorization server to use.

    The default is the one that the server names, and a `client_id` then stays with the first that it was used at.
    """
    scopes: Scopes | None = None
    """What to ask for, in place of what the server suggests. Only `substrate login --scope` can add to these."""
    redirect_uri: HttpsUrl | None = None
    """For a client that was registered with a fixed one.

    The default is a free port on loopback, which `http://127.0.0.1/PATH` gets too. If it is not on loopback, you paste
    the browser's last address.
    """
    resource: Literal[False] | Text | None = None
    """What to send as `resource` in place of the server's own name. False sends none."""
    parameters: dict[Text, Text] = Field(default_factory=dict)
    """More for the browser's address, or for a request with client credentials, such as Auth0's `audience`."""
    offline: bool = True
    """Whether to ask for a refresh token that outlasts the user's session, by `offline_access` if that is offered."""

    def expanded(self, expand: Callable[[str, str], str]) -> OAuth:
        given = {key: getattr(self, key) for key in ("client_id", "client_secret", "private_key", "key_id")}
        return self.model_copy(
            update={key: expand(f"oauth.{key}", text).strip() for key, text in given.items() if text}
        )

    @model_validator(mode="before")
    @classmethod
    def _usual_spelling(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        spelled = {_SPELLINGS.get(key, key): value for key, value in data.items()}
        if port := spelled.pop("callbackPort", None):
            spelled.setdefault("redirect_uri", f"http://localhost:{port}/callback")
        return spelled

    @model_validator(mode="after")
    def _names_one_client(self) -> Self:
        proofs = [key for key in ("client_secret", "private_key") if getattr(self, key)]
        if len(proofs) == 2:
            raise ValueError("give `client_secret` or `private_key`, not both")
        if proofs and not self.client_id:
            raise ValueError(f"`{proofs[0]}` needs a `client_id`")
        if self.grant == "client_credentials" and not proofs:
            raise ValueError("client credentials need a `client_id`, with `client_secret` or `private_key`")
        if taken := _PROTOCOLS_OWN & self.parameters.keys():
            raise ValueError(f"`parameters` cannot hold `{min(taken)}`, which is the broker's to set")
        return self
