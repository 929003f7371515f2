"""Who is really calling.

A paired broker is one agent here, and calls for many of its own. Rights, rules, rates and budgets are that agent's.
What is kept for a caller, such as a session or private memory, belongs to the principal: `alice` for an agent of this
broker, `alice@shop` for one behind the peer `shop`, and `alice@shop@hub` if the peer `hub` passed that call on.
No agent's name has an `@`, so a peer can speak only for principals that end in its own name.
"""

import hashlib

from substrate.base.errors import Reason, SubstrateError

LONGEST_BEARER = 2**16
"""An identity provider's JWT that lists its holder's groups can have tens of kilobytes."""


CALLER = "substrate/caller"
"""In the meta of a call between brokers: its principal at the sending side. That is the sender's word."""

_LONGEST = 200


def principal_of(agent: str, behind: str | None) -> str:
    return f"{behind}@{agent}" if behind else agent


def agent_of(principal: str) -> str:
    return principal.rpartition("@")[2]


def name_behind(given: object) -> str | None:
    """What a peer gave as `CALLER`, fit to be stored and shown. Different names stay different."""
    if not isinstance(given, str) or not given:
        return None
    if len(given) <= _LONGEST and given.isprintable():
        return given
    return hashlib.sha256(ascii(given).encode()).hexdigest()


def check_length(token: str) -> None:
    if len(token) > LONGEST_BEARER:
        raise SubstrateError(
            Reason.UNAUTHENTICATED,
            f"The token has {len(token):,} characters, and the limit is {LONGEST_BEARER:,}. Have its issuer put fewer "
            "groups or other claims in it.",
        )
