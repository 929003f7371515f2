"""A client with no SDK behind it, for sending what the SDK never would."""

import hashlib
import json
import os
import time

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

import substrate
from substrate.model.envelope import REQUEST_TYPE
from substrate.v1 import broker_pb2 as pb
from substrate.v1.broker_pb2_grpc import BrokerServiceStub
from substrate_identity import pae
from substrate_identity.tokens import sign_jwt
from tests.harness import PATIENCE, ROOT

LAB = {"functions": {"lab": ROOT / "tests" / "lab.py"}}


class Raw:
    def __init__(self, broker, name=None, *, bearer=None):
        self.broker, self.name = broker, name
        self.key = name and substrate.load_key(broker.home / "keys" / f"{name}.pem")
        bearer = bearer or (self.key and sign_jwt(self.key, broker.did, time.time()))
        self.channel = grpc.insecure_channel(broker.address, [("grpc.max_receive_message_length", -1)])
        self.stub = BrokerServiceStub(self.channel)
        self.options = {"timeout": PATIENCE, "metadata": [("authorization", f"Bearer {bearer}")] if bearer else []}

    def envelope(self, tool="lab.echo", body=b"{}", *, key=None, kind=REQUEST_TYPE, salt=None, **members):
        salt, now = salt or os.urandom(16), int(time.time() * 1000)
        header = {
            "agent": self.name,
            "did": self.key.did,
            "broker": self.broker.did,
            "tool": tool,
            "created_ms": now,
            "expires_ms": now + 60_000,
            "body_hash": hashlib.sha256(salt + body).hexdigest(),
        }
        signed = json.dumps(header | members, indent=1).encode()
        return pb.Envelope(header=signed, signature=(key or self.key).sign(pae(kind, signed)), body=body, salt=salt)

    def send(self, envelope, **request):
        return self.stub.Call(pb.CallRequest(envelope=envelope, **request), **self.options).call

    def draft(self, tool, arguments=None, **fields):
        return pb.CallRequest(
            draft=pb.Draft(tool=tool, body=json.dumps(arguments or {}, default=str).encode(), **fields)
        )


def detail(error, kind):
    message = kind()
    assert any(packed.Unpack(message) for packed in rpc_status.from_call(error).details), f"no {kind.__name__}"
    return message


def grpc_reason(attempt):
    with pytest.raises(grpc.RpcError) as caught:
        attempt()
    return detail(caught.value, error_details_pb2.ErrorInfo).reason


def refusal(attempt):
    with pytest.raises(substrate.SubstrateError) as caught:
        attempt()
    return caught.value


def start(client, tool, **arguments):
    """Begin one of lab.py's waiting tools, and return its call's id once it is really running."""
    options = {name: arguments.pop(name) for name in ("timeout", "idempotency_key") if name in arguments}
    call = client.call(tool, {name: str(value) for name, value in arguments.items()}, wait=False, **options)
    events = client.watch(call.id)
    assert isinstance(next(events), substrate.Event)
    events.close()
    return call.id
