"""The limit on a bearer token's length, which doors and clients share."""

from substrate.base.errors import Reason, SubstrateError

LONGEST_BEARER = 2**16
"""An identity provider's JWT that lists its holder's groups can have tens of kilobytes."""


def check_length(token: str) -> None:
    if len(token) > LONGEST_BEARER:
        raise SubstrateError(
            Reason.UNAUTHENTICATED,
            f"The token has {len(token):,} characters, and the limit is {LONGEST_BEARER:,}. Have its issuer put fewer "
            "groups or other claims in it.",
        )
