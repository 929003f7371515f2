"""Functions for the A2A door's tests, beside those of the lab."""

import substrate


def _form(message, **fields):
    schema = {"type": "object", "properties": {name: {"type": kind} for name, kind in fields.items()}}
    return {"q": {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}}


@substrate.tool
def shout(words: str, times: int = 1) -> str:
    """Say it louder."""
    return words.upper() * times


@substrate.tool
def successor(number: int) -> dict[str, int]:
    return {"next": number + 1}


@substrate.tool
def meta(call: substrate.Invocation) -> dict:
    return call.meta


@substrate.tool
async def interview(call: substrate.Invocation) -> dict:
    name = await call.ask(_form("Who are you?", name="string"))
    age = await call.ask(_form("How old?", age="integer"))
    return {"name": name["q"], "age": age["q"]}


@substrate.tool
async def consent(call: substrate.Invocation) -> dict:
    return (await call.ask(_form("May I?")))["q"]
