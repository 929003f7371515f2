"""Which remote context each of a caller's conversations is.

The remote agent sees the broker as one client, and would show any context to whoever names it. So callers name only
their own conversations, and the remote ids are kept in the vault: for every node, and until the caller is removed.
Those of the conversations that are held through the A2A door are kept with their turns.
"""

from dataclasses import astuple, dataclass
from hashlib import sha256

from substrate.adapter import Host, Invocation, Reason, SubstrateError
from substrate.base import strictjson
from substrate.store.vault import Kept, Label
from substrate_adapters.a2a.agents.turns import Turns

MOST = 200
_LONGEST_ID = 1024
_ATTEMPTS = 50


@dataclass(frozen=True, slots=True)
class Place:
    context_id: str = ""
    task_id: str = ""
    """Of a task that waits for the caller's next message."""
    question: str | None = None


class Conversations:
    def __init__(self, host: Host, provider: str, url: str) -> None:
        self.address = sha256(url.encode()).hexdigest()[:16]
        """A remote id means nothing at another address. The address may hold a credential, so it is not stored."""
        self._vault = host.vault
        self._store = host.store
        self._provider = provider
        self._url = url

    async def find(self, call: Invocation, name: str) -> Place:
        place = _places(await self._vault.get(self._label(call))).get(name, Place())
        return (
            place if place.context_id or place.task_id else Place(await self.turns_of(call).context(self._store, name))
        )

    def turns_of(self, call: Invocation) -> Turns:
        return Turns(self._provider, self.address, call.principal)

    async def keep(self, call: Invocation, name: str, place: Place) -> None:
        """The one that was used longest ago makes room."""
        if max(len(place.context_id), len(place.task_id)) > _LONGEST_ID:
            raise SubstrateError(Reason.PROVIDER_ERROR, f"The agent's ids are longer than {_LONGEST_ID} characters.")
        label = self._label(call)
        for _ in range(_ATTEMPTS):
            kept = await self._vault.get(label)
            others = [(known, at) for known, at in _places(kept).items() if known != name]
            value = strictjson.dump({known: astuple(at) for known, at in [*others, (name, place)][-MOST:]})
            if await (self._vault.replace(label, kept, value) if kept else self._begin(label, value)):
                return
        raise SubstrateError(Reason.CONFLICT, "The conversation was not saved, as too many others changed at once.")

    async def _begin(self, label: Label, value: bytes) -> bool:
        if await self._vault.add(label, value):
            return True
        if await self._vault.get(label):
            return False
        await self._vault.put(label, value)  # over those with an agent at another address
        return True

    def _label(self, call: Invocation) -> Label:
        """Each agent behind a peer has its own, under the peer's name, so that they are deleted with the peer."""
        kind = f"a2a.conversations:{call.behind}" if call.behind else "a2a.conversations"
        return Label(kind, self._provider, call.agent, self._url)


def _places(kept: Kept | None) -> dict[str, Place]:
    return {name: Place(*fields) for name, fields in strictjson.parse(kept.value).items()} if kept else {}
