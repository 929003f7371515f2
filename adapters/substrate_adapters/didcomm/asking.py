"""How the commands ask the broker."""

from typing import Any

from substrate.adapter import Reason, SubstrateError
from substrate.cli.session import Session
from substrate_adapters.didcomm.adapter import MISSING


def ask(session: Session, tool: str, /, **arguments: Any) -> Any:
    """Every agent may ask for its own address, so a broker that refuses that has no DIDComm at all."""
    try:
        return session.ask(tool, **arguments)
    except SubstrateError as error:
        if error.reason == Reason.NOT_ALLOWED:
            probe = session.client.call("substrate.didcomm_address", {}, check=False)
            if probe.error and probe.error.reason == Reason.NOT_ALLOWED:
                raise SubstrateError(Reason.NOT_FOUND, MISSING) from None
        raise
