"""One-time links and sessions. Each stands for the credential that asked for it, and ends when that does."""

import hashlib
import json
import secrets
from dataclasses import replace

from pydantic import BaseModel

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import Caller
from substrate.kernel.agents.vouched import Vouched
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.policy.approvals.quorum import APPROVED
from substrate.store import Transaction

PATH = "/console"
DOOR = "console"

_LASTS_MS = {"link": 2 * 60 * 1000, "session": 12 * 3600 * 1000}
_MOST_FOR_ONE = 50
_SDK_DOORS = ("grpc", "embedded")
_DROP_OLDEST = f"""
DELETE FROM console_secrets WHERE agent = $1 AND kind = $2 AND hash NOT IN (
    SELECT hash FROM console_secrets WHERE agent = $1 AND kind = $2 ORDER BY expires_ms DESC LIMIT {_MOST_FOR_ONE}
)
"""
_WHERE = "hash = $1 AND kind = $2 AND expires_ms > $3"


class LoginLink(BaseModel):
    url: str


class Sessions:
    """Issues and checks the console's secrets, of which the store has only hashes."""

    def __init__(self, host: Host) -> None:
        self._store, self._registry, self._door_url = host.store, host.registry, host.door_url

    @builtin("substrate.console_link", Kind.CHANGE, personal=True, secret="url", listed=False)
    async def link(self, call: BuiltinCall) -> LoginLink:
        """Make a link that logs a browser in to the web console as you. It works once, within two minutes."""
        _check_may_link(call)
        if (url := self._door_url(PATH)) is None:
            raise SubstrateError(Reason.CONFLICT, "The console is not served. See `doors` in the config.")
        # After the #, so that no browser sends it and no proxy logs it.
        return LoginLink(url=f"{url}/#link={await self._issue(call.tx, 'link', call.caller)}")

    async def begin(self, caller: Caller) -> str:
        return await self._store.write(lambda tx: self._issue(tx, "session", caller))

    async def redeem(self, link: str) -> Caller:
        sql, terms = (
            f"DELETE FROM console_secrets WHERE {_WHERE} RETURNING caller",
            (_hash(link), "link", self._store.now_ms()),
        )
        row = await self._store.write(lambda tx: tx.fetch_one(sql, *terms))
        return self._caller(row, "This link has been used, or is too old. Run `substrate console` again.")

    async def find(self, session: str) -> Caller:
        sql = f"SELECT caller FROM console_secrets WHERE {_WHERE}"
        row = await self._store.fetch_one(sql, _hash(session), "session", self._store.now_ms())
        return self._caller(row, "You are not logged in, or your session has ended.")

    async def end(self, session: str) -> None:
        await self._store.write(lambda tx: tx.execute("DELETE FROM console_secrets WHERE hash = $1", _hash(session)))

    async def end_all(self, tx: Transaction) -> None:
        await tx.execute("DELETE FROM console_secrets")

    async def _issue(self, tx: Transaction, kind: str, caller: Caller) -> str:
        secret, expires_ms = secrets.token_urlsafe(32), self._store.now_ms() + _LASTS_MS[kind]
        vouched = caller.vouched and {"expires_ms": caller.vouched.expires_ms, "terms": _terms(caller.vouched)}
        stored = strictjson.dump({"caller": replace(caller, door=DOOR).to_json(), "vouched": vouched})
        await tx.execute(
            "INSERT INTO console_secrets VALUES ($1, $2, $3, $4, $5)",
            _hash(secret),
            kind,
            stored,
            caller.name,
            expires_ms,
        )
        await tx.execute(_DROP_OLDEST, caller.name, kind)
        return secret

    def _caller(self, row: tuple[bytes, ...] | None, otherwise: str) -> Caller:
        if row is None:
            raise SubstrateError(Reason.UNAUTHENTICATED, otherwise)
        stored = json.loads(row[0])
        caller = self._registry.recall(stored["caller"])
        if not caller.vouched:
            return caller
        # A call that was admitted outlives its JWT, and the settings that admitted it. A session does not.
        if stored["vouched"].get("terms") != _terms(caller.vouched):
            raise SubstrateError(Reason.REVOKED, "The broker's settings for this JWT's issuer changed. Log in again.")
        return replace(caller, vouched=replace(caller.vouched, expires_ms=stored["vouched"]["expires_ms"]))

    async def prune(self, tx: Transaction) -> int:
        return await tx.execute("DELETE FROM console_secrets WHERE expires_ms <= $1", self._store.now_ms())


def _check_may_link(call: BuiltinCall) -> None:
    """Only the credential itself will do. A session would renew itself, and a model would pass a link on."""
    caller = call.caller
    if caller.door not in _SDK_DOORS:
        why = "Only the CLI and the SDK can ask for a link. Run `substrate console`."
    elif caller.did and call.record.assurance != "signed":
        why = "A session would outlast this JWT. Sign the request with your key, as `substrate console` does."
    elif caller.vouched and APPROVED.on(call):
        why = "Your JWT may have expired while this was held. Log in with it at /console."
    else:
        return
    raise SubstrateError(Reason.NOT_ALLOWED, why)


def _terms(who: Vouched) -> str:
    return _hash(json.dumps(who.settings.model_dump(mode="json"), sort_keys=True))


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
