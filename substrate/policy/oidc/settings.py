"""One entry of the config's `oidc` section."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from substrate.base.network.url import Url
from substrate.config.types import Name, Section, Setting, Text, one_or_many

SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]{1,256}")


def _confidential(text: str) -> str:
    try:
        origin = Url.parse(text).origin
    except ValueError as fault:
        raise ValueError(f"{fault}; write it like https://login.example.com") from None
    if not origin.is_confidential:
        raise ValueError("it must begin with https://, unless it is on loopback")
    return text


def _scope(text: str) -> str:
    if not SCOPE.fullmatch(text):
        raise ValueError("a scope has no spaces, quotes or characters outside ASCII")
    return text


HttpsUrl = Annotated[str, AfterValidator(_confidential)]
"""HTTPS, or plain HTTP on loopback."""
Scopes = Annotated[
    tuple[Annotated[Text, AfterValidator(_scope)], ...],
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
]
"""A list, or one string with spaces."""

_Names = Annotated[tuple[Name, ...], BeforeValidator(one_or_many)]
_Values = Annotated[
    tuple[Annotated[Text, Field(min_length=1)], ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(min_length=1),
]


class Issuer(Section):
    issuer: HttpsUrl
    """Exactly as its tokens give it in `iss`. It must be HTTPS, unless it is on loopback."""
    audience: _Values
    """A token's `aud` must hold one of these."""
    jwks_url: HttpsUrl | None = None
    """Its keys, if it publishes no metadata that says where they are."""
    require: dict[Text, _Values] = Field(default_factory=dict)
    """Claims that a token must have, each with the values that will do."""
    subject_claim: Text = "sub"
    """The claim that tells its users apart. They must not be able to choose it."""
    subjects: dict[Text, Name] = Field(default_factory=dict)
    """Subjects that act as agents which exist already."""
    enrol: bool = False
    """Make an agent for any other subject, when it first calls."""
    name_claim: Text = "preferred_username"
    """Goes into the name of such an agent, and decides nothing. A name that is taken gets a suffix."""
    member_of: _Names = ()
    """Groups for all its tokens."""
    groups_claim: Text = "groups"
    """The claim of a JWT that lists its subject's groups."""
    groups: dict[Text, _Names] = Field(default_factory=dict)
    """The groups that each value of `groups_claim` stands for. Other values count for nothing."""
    scopes: Scopes = ()
    """What MCP clients are told to ask it for."""


def distinct_issuers(issuers: dict[str, Issuer]) -> dict[str, Issuer]:
    if len({entry.issuer for entry in issuers.values()}) < len(issuers):
        raise ValueError("two entries have the same `issuer`; merge them")
    return issuers


OIDC = Setting[dict[str, Issuer]](
    "oidc",
    Annotated[dict[Name, Issuer], AfterValidator(distinct_issuers)],
    {},
    "Identity providers whose JWTs every door accepts, each under a short name.",
)
