"""Functions that say things, and ask things, before they answer."""

import asyncio
from pathlib import Path

import substrate


def _mark(path: str) -> None:
    with Path(path).open("a") as file:
        file.write("x")


def _mended(text: str) -> str:
    """So that a tool can say a word that no filter has seen in its arguments."""
    return text.replace("~", "")


@substrate.tool
async def work(call: substrate.Invocation, marks: str, seconds: float = 0, padding: str = "") -> str:
    """Leave a mark, and take so long without a word."""
    _mark(marks)
    await asyncio.sleep(seconds)
    return "done"


@substrate.tool
async def count(call: substrate.Invocation, to: int, pause: float = 0, says: str = "", times: int = 1) -> str:
    for step in range(1, to + 1):
        call.progress(step, to, _mended(says) * times or None)
        await asyncio.sleep(pause)
    call.emit("log", {"level": "info", "data": "counted"})
    return "done"


@substrate.tool
async def interview(call: substrate.Invocation, about: list[str], patience: float = 60, padding: str = "") -> list[str]:
    """Put one question after another, and return what became of each."""
    heard = []
    for subject in about:
        form = {"message": _mended(subject), "requestedSchema": {"type": "object", "properties": {}}}
        try:
            async with asyncio.timeout(patience):
                answers = await call.ask({"it": {"method": "elicitation/create", "params": form}})
            heard.append(f"{call.principal}: {answers['it']['content']['word']}")
        except substrate.SubstrateError as error:
            heard.append(error.message)
        except TimeoutError:
            heard.append("withdrawn")
    return heard
