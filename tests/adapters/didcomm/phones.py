"""A mediator's client, and those who write to it."""

import base64
import json

from tests.adapters.didcomm.support import TEXT, address, fresh, invited

MEDIATION = "https://didcomm.org/coordinate-mediation/3.0"
PICKUP = "https://didcomm.org/messagepickup/3.0"
FORWARD = "https://didcomm.org/routing/2.0/forward"
MEDIATE = "substrate.didcomm_mediate"


class Phone:
    """A peer's side of the three protocols."""

    def __init__(self, broker, peer, *, mediated=True, name=None, enrolled=True):
        self.name, self.peer, self.did, self.mediator = name or fresh("phone"), peer, peer.did, address(broker)
        if enrolled:
            invited(broker, peer, *([MEDIATE, f"substrate.send:{self.name}"] if mediated else []), name=self.name)

    def ask(self, type, **body):
        return self.peer.ask(self.mediator, type, body)

    def update(self, action, *dids):
        updates = [{"recipient_did": did, "action": action} for did in dids]
        answer = self.ask(f"{MEDIATION}/recipient-update", updates=updates)
        assert answer["type"] == f"{MEDIATION}/recipient-update-response", answer
        results = [one.pop("result") for one in answer["body"]["updated"]]
        assert answer["body"]["updated"] == updates
        return results

    def count(self, **body):
        return self.ask(f"{PICKUP}/status-request", **body)["body"]["message_count"]

    def collect(self, reader=None, limit=10, **body):
        """The text of each message, by its attachment's id."""
        delivery = self.ask(f"{PICKUP}/delivery-request", limit=limit, **body)
        assert (delivery["type"], delivery["body"]) == (f"{PICKUP}/delivery", body)
        return texts_in(delivery, reader or self.peer)

    def received(self, ids):
        return self.ask(f"{PICKUP}/messages-received", message_id_list=list(ids))["body"]["message_count"]


def texts_in(delivery, reader):
    assert delivery["type"] == f"{PICKUP}/delivery", delivery
    sealed = {one["id"]: base64.urlsafe_b64decode(one["data"]["base64"] + "==") for one in delivery["attachments"]}
    return {id: reader.unpack(data)["body"]["content"] for id, data in sealed.items()}


def write(sender, to, content):
    return sender.send(to.did, TEXT, {"content": content})


def forward(sender, phone, next, data=None, **headers):
    """A forward made by hand."""
    data = data or {"json": json.loads(sender.pack(phone.did, TEXT, {"content": "by hand"}))}
    return sender.send(
        phone.mediator, FORWARD, {"next": next}, mode="anoncrypt", attachments=[{"data": data}], **headers
    )
