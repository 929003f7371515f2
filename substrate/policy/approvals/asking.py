"""`substrate.approval`: a call that does nothing but wait for a person's yes."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.config.types import Name
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin

TOOL = "substrate.approval"

_YEAR = 365 * 86400


class Approved(BaseModel):
    approved_by: list[str]


class AskingTools:
    @builtin(TOOL, Kind.CHANGE, personal=True)
    async def approval(
        self,
        call: BuiltinCall,
        question: Annotated[str, Field(min_length=1, max_length=2000)],
        details: Annotated[Any, Field(description="Whatever the approver should see.")] = None,
        approvers: Annotated[tuple[Name, ...], Field(max_length=100, description="Groups or agents.")] = (),
        approvals: Annotated[int, Field(ge=1, le=100, description="How many must agree.")] = 1,
        excluded: Annotated[tuple[Name, ...], Field(max_length=2000, description="Who may not approve.")] = (),
        expires: Annotated[float | None, Field(gt=0, le=_YEAR, description="Seconds.")] = None,
    ) -> Approved:
        """Ask a person for approval. The call is held until they decide, and is refused if they say no."""
        return Approved(approved_by=[approval["agent"] for approval in call.claims["approvals"]])
