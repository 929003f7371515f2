"""The gateway as the gRPC door has it."""

from substrate.calls.gateway import Gateway
from substrate.connected.switchboard import Switchboard


class StreamGateway(Gateway):
    """For a door whose callers stay connected, and may serve calls as well as make them."""

    switchboard: Switchboard
