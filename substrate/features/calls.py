"""The kernel's own work on calls, declared like any feature's."""

from substrate.base.background import background, spawn
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls import lookup
from substrate.kernel.calls.inbox import Inbox
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.calls.pruning import CallPruners
from substrate.kernel.calls.recovery import adopt, recover
from substrate.kernel.calls.tools import CallTools
from substrate.kernel.feature import Feature, Gauge
from substrate.kernel.retention.schedule import RETENTION, Pruner
from substrate.store import Reader, Transaction


class Calls(Feature):
    """Runs the calls that other nodes send here, takes over those of dead nodes, and prunes old ones."""

    settings = (RETENTION,)

    def toolsets(self) -> list[object]:
        host = self.host
        return [CallTools(host.gateway, host.recorder, host.runner), host.retention]

    def pruners(self) -> dict[str, Pruner]:
        host = self.host
        calls = CallPruners(host.retention, host.store, host.ledger, host.key)
        return {"call_contents": calls.contents(), "call_records": calls.records()}

    def roster_changed(self, before: Roster, after: Roster) -> None:
        self.host.catalogue.revise()
        self.host.gateway.review_subscriptions()

    async def sweep(self) -> None:
        host = self.host
        await host.placement.sweep()
        await recover(host.recorder)
        await adopt(host.store, host.runner, host.placement)

    async def rejoined(self) -> None:
        await self.host.placement.drop_affinities()
        await self.host.runner.disown()

    async def gauges(self, db: Reader) -> list[Gauge]:
        return [Gauge("calls_held", "Calls that wait for approval", await lookup.count_held(db))]

    async def restored(self, tx: Transaction) -> None:
        await self.host.membership.forget_all(tx)
        await self.host.placement.drop_orders(tx)

    async def run(self) -> None:
        host = self.host
        inbox = Inbox(host.replicas, host.catalogue, host.recorder, host.runner, host.placement, host.recall)
        async with background() as tasks:
            spawn(tasks, host.retention.run())
            await host.queue.serve(inbox_of(host.membership.id), inbox.handle)
