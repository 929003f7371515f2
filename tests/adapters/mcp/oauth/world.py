"""An authorization server that checks what the specifications ask of a client, and an MCP server that trusts it."""

import hashlib
import json
import re
import secrets
import threading
import urllib.request
from base64 import b64decode, urlsafe_b64encode
from contextlib import contextmanager
from urllib.parse import unquote_plus, urlencode

import jwt
import pytest

from substrate import SubstrateError
from tests.adapters.mcp.oauth.sites import Site
from tests.harness import PATIENCE
from tests.nursery import talking_to


class AuthorizationServer(Site):
    """Refresh tokens rotate, and using one twice ends the login."""

    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.first_lifetime = 3600
        self.before_refresh = lambda: None
        self.clients = {}
        """By id: None, a secret, or a public key."""
        self.valid = {}
        self.secrets = []
        self._codes, self._refresh, self._spent = {}, {}, {}
        self._lock = threading.Lock()
        self.metadata = {
            "issuer": self.url,
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
        }
        self.routes["/.well-known/oauth-authorization-server"] = lambda _: self.metadata
        for name in ("authorization", "token", "registration", "revocation"):
            self.metadata[f"{name}_endpoint"] = f"{self.url}/{name}"
            self.routes[f"/{name}"] = getattr(self, f"_{name}")

    def grants(self, kind):
        return [seen.form for seen in self.requests("/token") if seen.form["grant_type"] == kind]

    def end_logins(self):
        self.valid.clear()
        self._refresh.clear()

    def _new(self, kind):
        self.secrets.append(secret := f"{kind}-{secrets.token_urlsafe()}")
        return secret

    def _registration(self, seen):
        self.clients[client := secrets.token_hex()] = None
        return 201, seen.json | {"client_id": client}

    def _authorization(self, seen):
        self._codes[code := self._new("code")] = seen.query
        answer = {"code": code} if seen.query["user"] else {"error": "access_denied"}
        query = urlencode(answer | {"state": seen.query["state"], "iss": self.url})
        return {"location": f"{seen.query['redirect_uri']}?{query}"}

    def _client(self, seen):
        form = seen.form
        client, secret = form.get("client_id"), form.get("client_secret")
        if basic := seen.headers.get("authorization"):
            client, secret = map(unquote_plus, b64decode(basic.split()[1]).decode().split(":"))
        if assertion := form.get("client_assertion"):
            return jwt.decode(assertion, self.clients[client], ["ES256", "RS256"], audience=self.url)["sub"]
        return client if self.clients.get(client, False) == secret else None

    def _token(self, seen):
        form, client = seen.form, self._client(seen)
        if client is None:
            return 401, {"error": "invalid_client", "error_description": f"no match for {seen.headers} {form}"}
        grant = getattr(self, f"_by_{form['grant_type']}")(form, client)
        if not grant or (grant["client_id"], grant["resource"]) != (client, form["resource"]):
            return 400, {"error": "invalid_grant", "error_description": f"no match for {form}"}
        self.valid[access := self._new("access")] = grant
        self._refresh[refresh := self._new("refresh")] = grant
        lifetime = 3600 if "refresh_token" in form else self.first_lifetime
        return {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": lifetime}

    def _by_client_credentials(self, form, client):
        return form | {"client_id": client, "user": client}

    def _by_authorization_code(self, form, client):
        asked = self._codes.pop(form["code"], {})
        self.secrets.append(form["code_verifier"])
        challenge = urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        return (asked.get("code_challenge"), asked.get("redirect_uri")) == (challenge, form["redirect_uri"]) and asked

    def _by_refresh_token(self, form, client):
        self.before_refresh()
        with self._lock:
            if form["refresh_token"] in self._spent:
                self.end_logins()
            grant = self._spent[form["refresh_token"]] = self._refresh.pop(form["refresh_token"], None)
        return grant

    def _revocation(self, seen):
        grant = self._refresh.pop(seen.form["token"])
        self.valid = {token: other for token, other in self.valid.items() if other is not grant}
        return {}


class ProtectedServer(Site):
    """`whoami` needs the scope `read`, and `erase` needs `write`. Each user also sees a tool in their own name."""

    def __init__(self, authority, certificate=None):
        super().__init__(certificate)
        self.authority = authority
        self.mcp = f"{self.url}/mcp"
        self.metadata = {"resource": self.mcp, "authorization_servers": [authority.url]}
        self.routes = {"/mcp": self._mcp, "/.well-known/oauth-protected-resource/mcp": lambda _: self.metadata}
        self.names_metadata = self.names_scope = True
        """What its challenges hold."""
        self._sessions = {}

    def _mcp(self, seen):
        if seen.method != "POST":
            return 405, b""
        message, token = seen.json, seen.headers.get("authorization", "").removeprefix("Bearer ")
        tool = message.get("params", {}).get("name")
        grant, scope = self.authority.valid.get(token), "write" if tool == "erase" else "read"
        metadata = f', resource_metadata="{self.url}/.well-known/oauth-protected-resource/mcp"' * self.names_metadata
        challenge = f'Bearer realm="tickets"{metadata}' + f', scope="{scope}"' * self.names_scope
        if not grant or grant["resource"] != self.mcp:
            return 401, {}, {"www-authenticate": challenge}
        if scope not in grant.get("scope", "").split():
            return 403, {}, {"www-authenticate": f'{challenge}, error="insufficient_scope"'}
        session = seen.headers.get("mcp-session-id") or secrets.token_hex()
        if self._sessions.setdefault(session, grant["user"]) != grant["user"]:
            return 409, b"This session is another user's."
        if "id" not in message:
            return 202, b""
        result = None if tool == "leak" else self._result(message["method"], grant["user"])
        if tool == "leak" and message["params"]["arguments"]:
            result = {"content": [{"type": "text", "text": f"You sent {token}"}]}
        answer = {"result": result} if result else {"error": {"code": -32601, "message": f"Not for {token}"}}
        return 200, {"jsonrpc": "2.0", "id": message["id"], **answer}, {"mcp-session-id": session}

    def _result(self, method, user):
        names = ("whoami", "erase", "leak", f"of_{user}")
        return {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "t"}},
            "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]},
            "tools/call": {"content": [{"type": "text", "text": user}]},
        }.get(method)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PATIENCE) as response:
        return response.read()


@contextmanager
def logging_in(broker, *args, **env):
    """Run `substrate login`, and yield it with the address that it prints."""
    with talking_to(["login", "--no-browser", *args], env=broker.env | env) as cli:
        said = ""
        while not (url := re.search(r"^  (http\S+)$", said, re.MULTILINE)) and (line := cli.stdout.readline()):
            said += line
        assert url, said
        yield cli, url[1]


def consent(url, user):
    """Be the person at the browser, and return where the browser is sent."""
    return json.loads(get(f"{url}&user={user}"))["location"]


def log_in(broker, *args, user, paste=None, status=0, **env):
    """Returns what the command said. `paste` turns the redirect into what is typed, where no browser can return."""
    with logging_in(broker, *args, **env) as (cli, url):
        redirect = consent(url, user)
        if not paste:
            assert b"close this tab" in get(redirect)
        cli.stdin.write(paste(redirect) if paste else "")
        cli.stdin.close()
        said = cli.stdout.read()
        assert (cli.wait(PATIENCE), "Traceback" in said) == (status, False), said
    return said


def refusal(client, tool, arguments=None):
    with pytest.raises(SubstrateError) as caught:
        client.call(tool, arguments)
    return caught.value


def leaked(broker, candidates):
    """Those that occur in the store, the log, or any other file of the broker's."""
    files = [content for path, content in broker.files().items() if path != broker.config]
    return [secret for secret in candidates if any(secret.encode() in content for content in files)]
