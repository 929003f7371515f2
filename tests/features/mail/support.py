import uuid

import pytest

from substrate import SubstrateError
from tests.harness import PATIENCE

LIMITS = {"attempts": 3, "backoff": "50ms"}


def unique(stem):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def enrol(broker, *allow, **options):
    """A client, with its agent's name as `name`."""
    name = unique("agent")
    client = broker.enrol(name, *allow, **options)
    client.name = name
    return client


def pair(broker):
    return enrol(broker, "substrate.send"), enrol(broker, "substrate.send")


def refusal(action, *args, **options):
    with pytest.raises(SubstrateError) as caught:
        action(*args, **options)
    return caught.value


def one(client, **options):
    (message,) = client.receive(1, wait=PATIENCE, **options)
    return message


def bodies(messages):
    return [message.body for message in messages]


def drain(client, **options):
    messages = client.receive(1000, **options)
    client.ack(*messages)
    return bodies(messages)


def depth(client, mailbox=None):
    boxes = client.call("substrate.mailbox_list").value["mailboxes"]
    box = next(box for box in boxes if box["mailbox"] == (mailbox or client.name))
    return box["messages"], box["dead"]


def dead_letters(client, **arguments):
    return client.call("substrate.dead_list", arguments).value["letters"]
