"""A run is a client too: what a server keeps for it must last while it waits between two steps."""

from collections.abc import Awaitable, Callable
from functools import partial

from substrate.base.tasks import Tasks
from substrate.kernel.calls import rows
from substrate.kernel.calls.insisting import insist
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.model.clientsession import ClientSession
from substrate.store import Store


class Presence:
    """A stage around dispatch that gives the calls of each run one `ClientSession`, on whichever node makes them.

    The session is connected until the run has ended, and so has the call at the head of its chain: a run that began
    this one may go on with what it left.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._sessions: dict[str, ClientSession] = {}
        self._tasks = Tasks()

    def __call__(self, live: LiveCall, dispatch: Callable[[], Awaitable[Outcome]]) -> Awaitable[Outcome]:
        if live.caller.lasting and live.request.handle.kind != "builtin" and (run := live.claims.get("cause")):
            if run not in self._sessions:
                self._sessions[run] = ClientSession()
                self._tasks.spawn(self._stay(run, live.claims["root"]))
            live.session = self._sessions[run]
        return dispatch()

    async def close(self) -> None:
        await self._tasks.close()

    async def _stay(self, run: str, root: str) -> None:
        try:
            with self._sessions[run].connected():
                for call_id in dict.fromkeys((run, root)):
                    await self._until_ended(call_id)
        finally:
            self._sessions.pop(run).end()

    async def _until_ended(self, call_id: str) -> None:
        with self._store.signals.watch(rows.topic_of(call_id)) as moved:
            while await insist(partial(rows.node_of, self._store, call_id)) is not None:
                await moved.wait()
                moved.clear()
