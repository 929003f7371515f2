"""`tools` and `call`."""

import os
import re
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated

import typer

from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import duration, misuse, read_arguments, read_grant
from substrate.cli.options import Commands, option
from substrate.cli.output import Answer, Remark, Table
from substrate.cli.results import call_answer, event_printer
from substrate.cli.session import Session
from substrate.client.calls import Inputs

app = Commands()


@app.command()
def tools(
    session: Session,
    pattern: Annotated[str, typer.Argument(help="Only tools like this, such as 'files.*'.")] = "*",
    search: Annotated[str | None, option("WORDS", "Search names and descriptions, and show the best first.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=50, help="How many --search shows. Default: 5.")] = None,
) -> Answer:
    """List the tools that you may call. --json gives their schemas."""
    if search is not None:
        listed, empty = _found(session, search, pattern, limit), "No tool that you may call matches. Try other words."
    elif limit is not None:
        raise misuse("--limit goes with --search WORDS.")
    else:
        listed = [tool for tool in session.client.tools() if fnmatchcase(tool["name"], pattern)]
        empty = "There is no such tool that you may call. An operator gives rights with `substrate agent allow`."
    rows = ([tool["name"], _parameters(tool), _summary(tool)] for tool in listed)
    return Answer(listed, Table(["tool", "arguments", "description"], rows, empty))


@app.command()
def call(
    session: Session,
    tool: Annotated[str, typer.Argument(help="provider.tool")],
    arguments: Annotated[str, typer.Argument(help="A JSON object, @FILE, or - for standard input.")] = "{}",
    idempotency_key: Annotated[str | None, option("KEY", "Calling again with this key returns the first call.")] = None,
    timeout: Annotated[str | None, option("DURATION", "Such as 5s. Default: the broker's.")] = None,
    no_wait: Annotated[bool, option("--no-wait", "Print the call's id once it is on disk.")] = False,
    grant: Annotated[str | None, option("FILE", "Call under this grant.")] = None,
) -> Answer:
    """Call a tool and print its result. On a terminal, the tool may ask you questions. Ctrl-C cancels the call."""
    body, limit = read_arguments(arguments), duration(timeout, "--timeout")
    made = session.client.call(
        tool,
        body,
        timeout=limit,
        idempotency_key=idempotency_key,
        wait=not no_wait,
        check=False,
        on_event=event_printer(session),
        inputs=None if no_wait else _inputs(tool),
        grants=None if grant is None else read_grant(grant),
    )
    return call_answer(made, id_only=no_wait)


def _inputs(tool: str) -> Inputs | None:
    """Nothing is offered where nobody could answer, so that a script never hangs on a question."""
    if not (os.isatty(0) and os.isatty(2)):
        return None
    from substrate.cli.forms import elicit

    return {"elicitation": partial(elicit, tool)}


def _found(session: Session, words: str, pattern: str, limit: int | None) -> list[JsonObject]:
    scope = re.fullmatch(r"\*|([\w-]+)(?:\.\*)?", pattern)
    if scope is None:
        raise misuse("With --search, PATTERN can only name a provider, as 'files.*' does.")
    answer = session.ask("substrate.find_tools", query=words, provider=scope[1], limit=limit)
    found: list[JsonObject] = answer["tools"]
    if answer["matched"] > len(found):
        session.tell(Remark(f"The best {len(found)} of {answer['matched']} that match. --limit sets how many."))
    return found


def _parameters(tool: JsonObject) -> str:
    schema = tool.get("inputSchema")
    if not isinstance(schema, dict) or not isinstance(schema.get("properties"), dict):
        return ""
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    return " ".join(name if name in required else f"[{name}]" for name in schema["properties"])


def _summary(tool: JsonObject) -> str:
    first = " ".join(str(tool.get("description") or "").split()).partition(". ")[0].rstrip(".")
    return first if len(first) <= 100 else first[:97] + "..."
