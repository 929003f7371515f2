"""From a bearer credential to a caller. Whatever no trusted issuer signed is the registry's to judge."""

from collections.abc import Awaitable, Collection, Iterable

from substrate.base.clock import now_ms
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents import rows
from substrate.kernel.agents.agent import Caller
from substrate.kernel.agents.vouched import Vouched
from substrate.kernel.calls.hooks import Authenticator
from substrate.kernel.feature import Feature, Host
from substrate.model.principal import check_length
from substrate.policy.oidc.claims import ALGORITHMS, names_for, peek, stranger, verified, vouched
from substrate.policy.oidc.issuer import KeySet
from substrate.policy.oidc.settings import OIDC, Issuer
from substrate.store import Transaction
from substrate_identity import Key
from substrate_identity.tokens import API_TOKEN_PREFIX


class Oidc(Feature):
    """Accepts the JWTs of trusted issuers, and enrols newcomers. It owns each issuer's cached keys."""

    settings = (OIDC,)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._keys: dict[str, KeySet] = {}

    def authenticator(self) -> Authenticator:
        return self._identify

    async def publish(self, tx: Transaction, config: Config, providers: Collection[str]) -> None:
        tx.after_commit(lambda: self.host.registry.trust(config[OIDC]))

    def _identify(self, bearer: str, door: str) -> Awaitable[Caller] | None:
        check_length(bearer)
        if not (bearer and self.host.registry.issuers) or bearer.startswith(API_TOKEN_PREFIX):
            return None
        header, unverified = peek(bearer)
        if (claimed := unverified.get("iss")) and not str(claimed).startswith("did:"):
            return self._by_issuer(bearer, header, claimed, door)
        if not header:
            raise stranger(
                "The token is neither a signed JWT nor one of this broker's. An issuer gives an opaque one when it "
                "does not know the audience, so an operator registers this broker there as an API."
            )
        return None

    async def _by_issuer(self, token: str, header: JsonObject, claimed: object, door: str) -> Caller:
        name, issuer = self._issuer(claimed)
        if header.get("alg") not in ALGORITHMS:
            raise stranger(f"The JWT must be signed with one of {', '.join(ALGORITHMS)}.")
        claims = verified(token, header["alg"], await self._key_set(name, issuer).matching(header.get("kid")), issuer)
        who = vouched(claims, name, issuer, now_ms())
        agent = self._known(who) or await self._enrol(who, issuer, list(names_for(claims, who, issuer)))
        caller = Caller(agent, door, vouched=who)
        self.host.registry.current(caller)
        return caller

    def _issuer(self, claimed: object) -> tuple[str, Issuer]:
        for name, issuer in self.host.config()[OIDC].items():
            if issuer.issuer == claimed:
                return name, issuer
        raise stranger(f"This broker does not trust the issuer {str(claimed)[:200]!r}. An operator lists it in `oidc`.")

    def _key_set(self, name: str, issuer: Issuer) -> KeySet:
        if name not in self._keys or self._keys[name].issuer != issuer:
            self._keys[name] = KeySet(issuer, self.host.guard)
        return self._keys[name]

    def _known(self, who: Vouched) -> str | None:
        roster = self.host.registry.roster
        if named := who.settings.subjects.get(who.subject):
            if named not in roster.agents:
                raise stranger(f"You are listed as the agent {named}, which does not exist. Ask an operator to add it.")
            return named
        return roster.subjects.get(who.identity)

    async def _enrol(self, who: Vouched, issuer: Issuer, names: Iterable[str]) -> str:
        if not issuer.enrol:
            raise stranger(
                f"No agent stands for {who.subject!r}. An operator lists it in `oidc.{who.issuer}.subjects`."
            )

        async def write(tx: Transaction) -> str:
            async with self.host.registry.changing(tx) as roster:
                if known := roster.subjects.get(who.identity):
                    return known
                free = (name for name in names if not (roster.namesake(name) or self.host.catalogue.has(name)))
                if (name := next(free, None)) is None:
                    raise stranger(f"No name is free for {who.subject!r}. Ask an operator to enrol you.")
                # Every agent has a DID. The key of this one is thrown away, so nobody can sign as it.
                await rows.add_agent(tx, name, Key.generate().did)
                await rows.add_subject(tx, who.identity, name)
                await self.host.ledger.add_note(tx, "agent_enrolled", {"agent": name, "credential": who.credential})
                return name

        return await self.host.store.write(write)
