"""What a client says once and then counts on. A broker that has restarted must hear it again."""

from __future__ import annotations

import itertools

from substrate.doors.relay.messages import CANCELLED, INTERNAL_ERROR, LISTEN, Id, Relayed, Send, as_id, members

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"

_SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
_UPDATED = "notifications/resources/updated"
_LISTS = ("tools", "resources", "prompts")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0


class _Kept:
    """A request that the relay repeats on the client's behalf, until it succeeds."""

    def __init__(self, request: Relayed, *, extra: bool = False) -> None:
        self.request = request
        """Under the client's own id."""
        self.extra = extra
        """It listens to one resource that the door left out, as it does while that resource's server is down."""
        self.promised: list[str] = []
        self.sent_as: Id | None = None
        self.acknowledged = False
        self.due: float | None = None
        self.pause = 0.0

    def again(self, now: float) -> None:
        """It has a backoff of its own, because `base.backoff` would load asyncio."""
        self.sent_as, self.acknowledged, self.due = None, False, now + self.pause
        self.pause = min(max(_FIRST_PAUSE, 2 * self.pause), _LONGEST_PAUSE)


class Replay:
    """Keeps a legacy client's handshake, log level and subscriptions, and a modern client's `subscriptions/listen`.

    Its own requests have ids of their own, and their responses never reach the client.
    """

    def __init__(self, to_client: Send, to_door: Send, on_handshake: Send) -> None:
        """`on_handshake` gets the door's response to each `initialize` that is repeated."""
        self.restoring = False
        """The handshake is yet to succeed on this connection. Until then, a request would be served outside it."""
        self._on_handshake = on_handshake
        self._to_client = to_client
        self._to_door = to_door
        self._initialize: _Kept | None = None
        self._level: Relayed | None = None
        self._capabilities: list[str] = []
        self._subscriptions: dict[str, _Kept] = {}
        self._listens: list[_Kept] = []
        self._own: dict[Id | None, _Kept | None] = {}
        """By the id that each was sent under. None where the answer no longer matters."""
        self._ids = (f"substrate-stdio-{number}" for number in itertools.count(1))

    @property
    def expects_news(self) -> bool:
        """Whether the client counts on hearing from a broker without asking."""
        return bool(self._initialize or self._listens)

    @property
    def due(self) -> float | None:
        return min((kept.due for kept in self._all() if kept.due is not None), default=None)

    def sent(self, request: Relayed) -> None:
        if request.method == "initialize":
            self._initialize, self._level, self._subscriptions, self.restoring = None, None, {}, False
        elif request.method == "resources/unsubscribe":
            self._subscriptions.pop(str(request.params.get("uri")), None)

    def succeeded(self, request: Relayed, response: Relayed) -> None:
        if request.method == "initialize":
            self._initialize, self._capabilities = _Kept(request), list(members(response.result.get("capabilities")))
        elif request.method == "logging/setLevel":
            self._level = request
        elif request.method == "resources/subscribe":
            self._subscriptions[str(request.params.get("uri"))] = _Kept(request)

    def adopt(self, listen: Relayed, acknowledgement: Relayed) -> None:
        """From now on it ends only if the client cancels it or the door turns it down."""
        kept = _Kept(listen)
        kept.sent_as, kept.acknowledged, kept.promised = listen.id, True, _resources_in(acknowledgement)
        self._listens.append(kept)
        self._own[listen.id] = kept

    def cancel(self, request_id: Id | None) -> None:
        for kept in [one for one in self._listens if one.request.id == request_id]:
            self._drop(kept)

    def lost(self) -> None:
        self._own.clear()
        self._listens = [kept for kept in self._listens if not kept.extra]
        for kept in self._all():
            kept.sent_as, kept.acknowledged, kept.due, kept.pause = None, False, None, 0.0

    def restore(self, now: float) -> None:
        self.restoring = self._initialize is not None
        for kept in [*filter(None, [self._initialize]), *self._listens]:
            kept.again(now)
        self.repeat(now)

    def hurry(self, now: float) -> None:
        """A request is waiting for the handshake, so one that has failed is tried again at once."""
        if self._initialize and self._initialize.due is not None:
            self._initialize.due = now

    def repeat(self, now: float) -> None:
        for kept in self._all():
            if kept.due is not None and kept.due <= now:
                kept.sent_as, kept.due = self._send(kept.request, kept), None

    def takes(self, message: Relayed, now: float) -> bool:
        """Deal with a message from the door, if it belongs to one of these requests."""
        sent_as = message.id if message.is_response else subscription_of(message)
        if sent_as not in self._own:
            return False
        kept = self._own.pop(sent_as) if message.is_response else self._own[sent_as]
        if kept not in self._all():
            return True
        assert kept
        if not message.is_response:
            self._notified(kept, message, now)
        elif kept.request.method == LISTEN:
            self._ended(kept, message, now)
        elif kept is self._initialize:
            self._initialized(kept, message, now)
        elif message.error:
            kept.again(now)  # its server may take longer to come back than the broker did
        else:
            self._announce_gap([], [kept.request.params["uri"]], {})
        return True

    def _initialized(self, kept: _Kept, response: Relayed, now: float) -> None:
        if response.error:
            kept.again(now)
        else:
            self.restoring = False
            self._to_door(Relayed.of(method="notifications/initialized"))
            if self._level:
                self._send(self._level, None)
            for subscription in self._subscriptions.values():
                subscription.again(now)
            self.repeat(now)
            self._announce_gap([name for name in _LISTS if name in self._capabilities], [], {})
        self._on_handshake(response)

    def _notified(self, kept: _Kept, message: Relayed, now: float) -> None:
        tag = {"_meta": message.meta | {_SUBSCRIPTION_ID: kept.request.id}}
        if message.method != ACKNOWLEDGED:
            self._to_client(message if kept.sent_as == kept.request.id else message.but(params=message.params | tag))
            return
        agreed, held = members(message.params.get("notifications")), _resources_in(message)
        if kept.extra and not held:
            self._hang_up(kept)
            kept.again(now)
            return
        kept.acknowledged = True
        self._announce_gap([name for name in _LISTS if agreed.get(f"{name}ListChanged")], held, tag)
        for uri in set(kept.promised).difference(held):
            params = kept.request.params | {"notifications": {"resourceSubscriptions": [uri]}}
            self._listens.append(extra := _Kept(kept.request.but(params=params), extra=True))
            extra.again(now)

    def _ended(self, kept: _Kept, response: Relayed, now: float) -> None:
        passing = kept.extra or kept.acknowledged or response.error.get("code") == INTERNAL_ERROR
        kept.again(now)
        if not passing:
            self.cancel(kept.request.id)
            self._to_client(response.but(id=kept.request.id))
        elif not kept.extra:
            for extra in [one for one in self._listens if one.extra and one.request.id == kept.request.id]:
                self._drop(extra)

    def _announce_gap(self, lists: list[str], uris: list[str], tag: dict[str, dict[str, object]]) -> None:
        """Anything may have changed while nobody listened."""
        for name in lists:
            self._to_client(Relayed.of(method=f"notifications/{name}/list_changed", params=tag))
        for uri in uris:
            self._to_client(Relayed.of(method=_UPDATED, params={"uri": uri, **tag}))

    def _all(self) -> list[_Kept]:
        return [*filter(None, [self._initialize]), *self._subscriptions.values(), *self._listens]

    def _send(self, request: Relayed, kept: _Kept | None) -> Id:
        self._own[own_id := next(self._ids)] = kept
        self._to_door(request.but(id=own_id))
        return own_id

    def _drop(self, kept: _Kept) -> None:
        self._hang_up(kept)
        self._listens.remove(kept)

    def _hang_up(self, kept: _Kept) -> None:
        if kept.sent_as is None:
            return
        self._to_door(Relayed.of(method=CANCELLED, params={"requestId": kept.sent_as}))
        if kept.sent_as == kept.request.id:  # the client may use its id again
            self._own.pop(kept.sent_as, None)
        else:
            self._own[kept.sent_as] = None


def subscription_of(notification: Relayed) -> Id | None:
    return as_id(notification.meta.get(_SUBSCRIPTION_ID))


def _resources_in(acknowledgement: Relayed) -> list[str]:
    return list(members(acknowledgement.params.get("notifications")).get("resourceSubscriptions", ()))
