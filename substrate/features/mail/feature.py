"""Mail as a feature of the broker."""

from collections.abc import Iterator
from functools import partial

from substrate.base.background import background
from substrate.base.backoff import retry
from substrate.features.mail.boxes import EXPIRIES, Boxes, live
from substrate.features.mail.peek import PeekTools
from substrate.features.mail.receive import ReceiveTools
from substrate.features.mail.send import SendTools, find_answered, speaks_as_itself
from substrate.features.mail.settings import MAIL
from substrate.features.mail.subscriptions import CHANGED, Subscriptions
from substrate.features.mail.upkeep import UpkeepTools
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.route import Check, Route
from substrate.kernel.feature import Feature, Gauge, Host
from substrate.store import Reader, Transaction

_AT_ONCE = 200
_DEPTHS = "SELECT SUM(messages - dead), MAX(messages - dead), SUM(dead), SUM(bytes) FROM mailboxes"


class Mail(Feature):
    """Offers mail's tools, and makes dead letters of what has expired or waits for a peer that is gone."""

    tables = "substrate.mail"
    settings = (MAIL,)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.boxes = Boxes(host)
        self._subscriptions = Subscriptions(host, self.boxes)

    def toolsets(self) -> list[object]:
        kinds = (SendTools, ReceiveTools, PeekTools, UpkeepTools)
        return [self._subscriptions, *(kind(self.host, self.boxes, self._subscriptions) for kind in kinds)]

    def checks(self, route: Route) -> Iterator[Check]:
        if route.name == "substrate.send":
            if route.behind:
                yield Check("principal", speaks_as_itself)
            yield Check("cause", partial(find_answered, self.host))

    def serves_behind_peer(self, route: Route) -> bool | None:
        return False if route.name == "substrate.subscribe" else None

    def roster_changed(self, before: Roster, after: Roster) -> None:
        self.host.store.signals.hear(CHANGED)

    async def gauges(self, db: Reader) -> list[Gauge]:
        waiting, deepest, dead, size = (int(figure or 0) for figure in (await db.fetch(_DEPTHS))[0])
        return [
            Gauge("mail_messages", "Messages that wait in all mailboxes", waiting),
            Gauge("mail_deepest_mailbox_messages", "Messages that wait in the fullest mailbox", deepest),
            Gauge("mail_dead_letters", "Dead letters in all mailboxes", dead),
            Gauge("mail_bytes", "The size of all messages and dead letters", size),
        ]

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start_soon(self.host.queue.serve, EXPIRIES, self.boxes.expire)
            with self.host.store.signals.watch(CHANGED) as watch:
                while True:
                    await retry(self._reject_for_gone_peers, longest=1)
                    await watch.again()

    async def _reject_for_gone_peers(self) -> None:
        """So that the senders are told."""
        store = self.host.store
        for name in [agent.name for agent in self.host.registry.roster.agents.values() if _is_gone(agent)]:
            more = bool(await self.host.queue.first(store, live(name), 1))
            while more:
                more = await store.write(partial(self._reject, name))

    async def _reject(self, name: str, tx: Transaction) -> bool:
        if not _is_gone(peer := self.host.registry.roster.agents[name]):  # it has been paired again
            return False
        ids = [str(item.call_id) for item in await self.host.queue.first(tx, live(name), _AT_ONCE)]
        items = await self.host.queue.about(tx, live(name), ids) if ids else []
        note = f"The peer was {'unpaired' if peer.dismissed else 'revoked'} before it was known to have taken it."
        for item in items:
            await self.boxes.bury(tx, item, "rejected", note)
        return bool(items)


def _is_gone(agent: Agent) -> bool:
    """A peer that was only taken out of the config may be put back."""
    return agent.outside and (agent.dismissed or agent.state == "revoked")
