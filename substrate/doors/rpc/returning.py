"""Recognises a client that connects again after a break, which still expects what servers kept for it."""

from collections import OrderedDict

from substrate.model.clientsession import ClientSession

_MOST_REMEMBERED = 10_000
_LONGEST_ID = 64


class Returning:
    """The first session of each of the clients that connected last. A client's id means nothing for another agent."""

    def __init__(self) -> None:
        self._first: OrderedDict[tuple[str, str], ClientSession] = OrderedDict()

    def session_for(self, agent: str, client_id: str | None, used: str | None) -> ClientSession:
        session = ClientSession()
        session.used_elsewhere.update(used.split(",") if used else ())
        if client_id:
            key = agent, client_id[:_LONGEST_ID]
            session.continues = self._first.get(key)
            self._first.setdefault(key, session)
            self._first.move_to_end(key)
            if len(self._first) > _MOST_REMEMBERED:
                self._first.popitem(last=False)
        return session
