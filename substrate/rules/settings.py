"""The config's `rules`."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from substrate.agents.rights import Rights
from substrate.approvals.quorum import Hold
from substrate.config.types import Duration, Name, Pattern, Section, Text, one_or_many
from substrate.expressions import Expression

NAMES = ("agent", "call", "args", "now")


def _checked(source: str) -> str:
    return Expression(source, NAMES, trusted=True).source


class Rule(Section):
    name: Name
    tools: Annotated[tuple[Pattern, ...], BeforeValidator(one_or_many)]
    """Patterns, as in rights."""
    when: Annotated[Text, AfterValidator(_checked)] | None = None
    """A CEL condition. Without one, the rule always applies."""
    then: Literal["deny", "hold"]
    approvers: Annotated[tuple[Name, ...], BeforeValidator(one_or_many)] = ()
    """The groups or agents whose approval counts. They need the right `admin.approve` too."""
    approvals: int = Field(1, ge=1, le=100)
    """How many of them must agree."""
    expires: Duration | None = None
    """How long the call is held. The default is `approvals.expires`."""

    @cached_property
    def covers(self) -> Rights:
        return Rights(self.tools)

    @cached_property
    def condition(self) -> Expression | None:
        return None if self.when is None else Expression(self.when, NAMES, trusted=True)

    @property
    def hold(self) -> Hold:
        return Hold(self.name, self.approvers, self.approvals, self.expires)
