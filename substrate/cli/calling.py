"""`tools` and `call`."""

import re
from fnmatch import fnmatchcase
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.making import make_call
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, remark
from substrate.cli.session import Session

app = typer.Typer()


@app.command()
@with_session
def tools(
    session: Session,
    pattern: Annotated[str, typer.Argument(help="Only tools like this, such as 'files.*'.")] = "*",
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="Search names and descriptions, and show the best first.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=50, help="How many --search shows. Default: 5.")] = None,
) -> None:
    """List the tools that you may call. --json gives their schemas."""
    if search is not None:
        listed, empty = _found(session, search, pattern, limit), "No tool that you may call matches. Try other words."
    elif limit is not None:
        raise SubstrateError(Reason.BAD_USAGE, "--limit goes with --search WORDS.")
    else:
        listed = [tool for tool in session.client.tools() if fnmatchcase(tool["name"], pattern)]
        empty = "There is no such tool that you may call. An operator gives rights with `substrate agent allow`."
    if session.json:
        return print_json(listed)
    return print_table(
        ["tool", "arguments", "description"],
        ([tool["name"], _parameters(tool), _summary(tool)] for tool in listed),
        empty=empty,
    )


@app.command()
@with_session
def call(
    session: Session,
    tool: Annotated[str, typer.Argument(help="provider.tool")],
    arguments: Annotated[str, typer.Argument(help="A JSON object, @FILE, or - for standard input.")] = "{}",
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Calling again with this key returns the first call.")
    ] = None,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Such as 5s. Default: the broker's.")] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the call's id once it is on disk.")] = False,
    grant: Annotated[str | None, typer.Option(metavar="FILE", help="Call under this grant.")] = None,
) -> None:
    """Call a tool and print its result. On a terminal, the tool may ask you questions. Ctrl-C cancels the call."""
    make_call(session, tool, arguments, idempotency_key, timeout, no_wait, grant)


def _found(session: Session, words: str, pattern: str, limit: int | None) -> list[JsonObject]:
    scope = re.fullmatch(r"\*|([\w-]+)(?:\.\*)?", pattern)
    if scope is None:
        raise SubstrateError(Reason.BAD_USAGE, "With --search, PATTERN can only name a provider, as 'files.*' does.")
    answer = session.ask("substrate.find_tools", query=words, provider=scope[1], limit=limit)
    found: list[JsonObject] = answer["tools"]
    if answer["matched"] > len(found) and not session.json:
        remark(f"The best {len(found)} of {answer['matched']} that match. --limit sets how many.")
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
