"""The config's `outgoing` section."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from substrate.config.types import Section, Text, one_or_many
from substrate.store.outgoing.policy import parse_allowance

_Allowance = Annotated[Text, AfterValidator(lambda text: str(parse_allowance(text)))]


class OutgoingSettings(Section):
    allow: Annotated[tuple[_Allowance, ...], BeforeValidator(one_or_many)] = ()
    """Ranges and origins that an address learned from outside may lead to, beyond public HTTPS."""
