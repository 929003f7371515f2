"""Tools whose every word is markup."""

from typing import Annotated, Literal

from pydantic import Field

import substrate

MARKUP = "<img src=planted onerror=alert(1)><script>alert(2)</script><b id=planted>" + "w" * 100


def say(text: Annotated[str, Field(description=MARKUP)], tone: Literal["<i id=planted>", "plain"] = "plain") -> str:
    return text


say.__doc__ = MARKUP
say = substrate.tool(say)


@substrate.tool
def complain() -> str:
    raise substrate.ToolError(MARKUP)
