"""Authorization servers that behave as their vendors document, or as their users report where the two differ."""

import hashlib
from base64 import urlsafe_b64encode
from urllib.parse import urlencode

import jwt
from cryptography.hazmat.primitives.serialization import Encoding

from tests.adapters.mcp.oauth.world import AuthorizationServer

TENANT = "7d0c5f0e-3b1a-4a52-9d57-0e6f1c2a8b44"


class Vendor(AuthorizationServer):
    """It ignores `resource`, and names no issuer in its redirects. `audience` is the server that its tokens open."""

    def __init__(self):
        super().__init__()
        self.routes, self.metadata, self.audience = {}, {}, None
        self.refreshes = []

    def publish(self, address, issuer, authorization, token, **more):
        endpoints = {"authorization_endpoint": self.url + authorization, "token_endpoint": self.url + token}
        document = self.metadata = {"issuer": issuer, **endpoints, **more}
        self.routes |= {address: lambda _: document, authorization: self._authorization, token: self._token}

    def objection(self, asked):
        """Why it refuses this authorization request."""

    def grant(self, asked):
        return asked | {"resource": self.audience}

    def renews(self, grant):
        return True

    def answer(self, tokens, form):
        return tokens

    def refusal(self, error):
        return 400, {"error": error}

    def _authorization(self, seen):
        self._codes[code := self._new("code")] = seen.query
        answer = self.objection(seen.query) or {"code": code}
        return {"location": f"{seen.query['redirect_uri']}?{urlencode(answer | {'state': seen.query['state']})}"}

    def _token(self, seen):
        form, client = seen.form, self._client(seen)
        if client is None:
            return self.refusal("invalid_client")
        if not (asked := getattr(self, f"_by_{form['grant_type']}")(form, client)):
            return self.refusal("invalid_grant")
        self.valid[access := self._new("access")] = self.grant(asked)
        tokens = {"access_token": access, "token_type": "Bearer", "expires_in": 3599}
        if "refresh_token" in form:
            self.refreshes.append(form)
        if form["grant_type"] != "client_credentials" and self.renews(asked):
            tokens["refresh_token"] = self._new("refresh")
            self._refresh[tokens["refresh_token"]] = asked
        return self.answer(tokens, form)


class Entra(Vendor):
    """Its v2.0 endpoints. `service` is the Application ID URI of the API that `audience` is."""

    def __init__(self):
        super().__init__()
        self.service = "api://0f4e1b7c-52aa-4c1d-8f0b-6a3d9e2c7b15"
        self.single_tenant = False
        self.certificates = {}
        for tenant in ("common", "organizations", "corp.test", TENANT):
            self.publish(
                f"/{tenant}/v2.0/.well-known/openid-configuration",
                f"{self.url}/{'{tenantid}' if tenant in ('common', 'organizations') else TENANT}/v2.0",
                f"/{tenant}/oauth2/v2.0/authorize",
                f"/{tenant}/oauth2/v2.0/token",
                scopes_supported=["openid", "profile", "email", "offline_access"],
                token_endpoint_auth_methods_supported=["client_secret_post", "private_key_jwt", "client_secret_basic"],
            )
            self.routes[f"/{tenant}/.well-known/openid-configuration"] = lambda _, tenant=tenant: {
                "issuer": f"https://sts.entra.test/{TENANT}/",
                "token_endpoint": f"{self.url}/{tenant}/oauth2/token",
                "microsoft_multi_refresh_token": True,
            }

    def objection(self, asked):
        if asked.get("resource", self.service) != self.service:
            return {"error": "invalid_target", "error_description": "AADSTS9010010: It does not match the scopes."}
        if self.single_tenant and TENANT not in self.seen[-1].path:
            return {"error": "invalid_request", "error_description": "AADSTS50194: It is not multi-tenant."}
        if not asked.get("scope") or not asked["redirect_uri"].startswith("http://localhost:") or "prompt" in asked:
            return {"error": "invalid_request"}
        return None

    def grant(self, asked):
        """The first scope that names a service chooses the token's, and a bare name is Microsoft Graph's."""
        named = [scope.rpartition("/") for scope in asked["scope"].split() if scope != "offline_access"]
        scopes = " ".join("read" if name == ".default" else name for _, _, name in named)
        return asked | {"resource": self.audience if named[0][0] == self.service else "graph", "scope": scopes}

    def renews(self, grant):
        return "offline_access" in grant["scope"].split()

    def _token(self, seen):
        form = seen.form
        if form.get("resource", self.service) != self.service:
            return self.refusal("invalid_target")
        if form["grant_type"] == "client_credentials" and form.get("scope") != f"{self.service}/.default":
            return self.refusal("invalid_scope")
        return super()._token(seen)

    def _client(self, seen):
        if not (assertion := seen.form.get("client_assertion")):
            return super()._client(seen)
        certificate = self.certificates[seen.form["client_id"]]
        thumbprint = urlsafe_b64encode(hashlib.sha1(certificate.public_bytes(Encoding.DER)).digest()).rstrip(b"=")
        assert jwt.get_unverified_header(assertion)["x5t"] == thumbprint.decode()
        needs = {"require": ["exp", "nbf", "jti", "iss"]}
        return jwt.decode(assertion, certificate.public_key(), ["RS256"], needs, audience=self.url + seen.path)["sub"]


class Google(Vendor):
    """A refresh token comes only with offline access and a consent screen, and a refresh does not replace it."""

    def __init__(self):
        super().__init__()
        self.consented = set()
        more = {"code_challenge_methods_supported": ["plain", "S256"], "scopes_supported": ["openid", "email"]}
        self.publish("/.well-known/openid-configuration", self.url, "/o/oauth2/v2/auth", "/token", **more)

    def objection(self, asked):
        return {"error": "invalid_scope"} if "offline_access" in asked["scope"] else None

    def renews(self, grant):
        shown = grant["user"] not in self.consented or grant.get("prompt") == "consent"
        self.consented.add(grant["user"])
        return shown and grant.get("access_type") == "offline"

    def _by_refresh_token(self, form, client):
        return self._refresh.get(form["refresh_token"])

    def answer(self, tokens, form):
        if "refresh_token" in form:
            self._refresh.pop(tokens.pop("refresh_token", None), None)
        return tokens


class GitHub(Vendor):
    """Errors come with the status 200."""

    def __init__(self):
        super().__init__()
        self.publish(
            "/.well-known/oauth-authorization-server/login/oauth",
            f"{self.url}/login/oauth",
            "/login/oauth/authorize",
            "/login/oauth/access_token",
            code_challenge_methods_supported=["S256"],
        )

    def refusal(self, error):
        return {"error": "bad_refresh_token" if error == "invalid_grant" else "incorrect_client_credentials"}


class Slack(Vendor):
    """Errors come with the status 200, and a user's first tokens are under `authed_user`."""

    def __init__(self):
        super().__init__()
        self.publish(
            "/.well-known/oauth-authorization-server",
            self.url,
            "/oauth/v2_user/authorize",
            "/api/oauth.v2.user.access",
            code_challenge_methods_supported=["S256"],
            token_endpoint_auth_methods_supported=["client_secret_post"],
        )

    def answer(self, tokens, form):
        tokens["token_type"] = "user"
        return {"ok": True} | ({"authed_user": tokens} if "code" in form else tokens)

    def refusal(self, error):
        return {"ok": False, "error": "invalid_refresh_token"}


class Cognito(Vendor):
    """It checks PKCE, and does not announce it."""

    def __init__(self):
        super().__init__()
        pool = "/eu-west-1_pool"
        self.publish(f"{pool}/.well-known/openid-configuration", self.url + pool, "/oauth2/authorize", "/oauth2/token")


class Okta(Vendor):
    """A custom server, whose metadata is below its own path. An assertion is for the endpoint that it is sent to."""

    def __init__(self):
        super().__init__()
        self.publish(
            "/oauth2/default/.well-known/oauth-authorization-server",
            f"{self.url}/oauth2/default",
            "/oauth2/default/v1/authorize",
            "/oauth2/default/v1/token",
            code_challenge_methods_supported=["S256"],
        )

    def _client(self, seen):
        if not (assertion := seen.form.get("client_assertion")):
            return super()._client(seen)
        return jwt.decode(assertion, self.clients["signer"], ["RS256"], audience=self.url + seen.path)["sub"]


class Auth0(Vendor):
    """A tenant that has not turned `resource` on, so only `audience` chooses a token's API."""

    def __init__(self):
        super().__init__()
        self.publish("/.well-known/openid-configuration", f"{self.url}/", "/authorize", "/oauth/token")

    def grant(self, asked):
        return asked | {"resource": asked.get("audience", "userinfo")}


class Keycloak(Vendor):
    """A realm whose users lack the role `offline_access`."""

    def __init__(self):
        super().__init__()
        realm = "/realms/corp"
        self.publish(
            f"{realm}/.well-known/openid-configuration",
            self.url + realm,
            f"{realm}/protocol/openid-connect/auth",
            f"{realm}/protocol/openid-connect/token",
            scopes_supported=["openid", "offline_access"],
        )

    def _token(self, seen):
        if "offline_access" in self._codes.get(seen.form.get("code"), {}).get("scope", ""):
            why = "Offline tokens not allowed for the user or client"
            return 400, {"error": "not_allowed", "error_description": why}
        return super()._token(seen)


class Atlassian(Vendor):
    """Servers name it with an application's id as a path, which its metadata leaves out."""

    def __init__(self):
        super().__init__()
        self.publish("/.well-known/oauth-authorization-server/AppId", self.url, "/authorize", "/oauth/token")
