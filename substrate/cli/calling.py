"""`tools` and `call`."""

import json
import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import typer

from substrate import strictjson, textfile
from substrate.call import Call, Event, State
from substrate.cli.forms import terminal_inputs
from substrate.cli.grant import read_grant
from substrate.cli.output import print_json, print_table, remark, say
from substrate.cli.results import readable
from substrate.cli.session import Session, with_session
from substrate.errors import Reason, SubstrateError
from substrate.strictjson import JsonObject
from substrate.units import parse_duration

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
    body, seconds = read_arguments(arguments), duration(timeout, "--timeout")
    made = session.client.call(
        tool,
        body,
        timeout=seconds,
        idempotency_key=idempotency_key,
        wait=not no_wait,
        check=False,
        on_event=None if session.json else show_event,
        inputs=None if no_wait else terminal_inputs(tool),
        grants=None if grant is None else read_grant(grant),
    )
    report(session, made, id_only=no_wait)


def report(session: Session, call: Call, *, id_only: bool = False) -> None:
    """Print a call, and exit with 1 unless it succeeded or still runs."""
    failed = call.state.final and (call.error is not None or call.state is not State.SUCCEEDED)
    if session.json:
        print_json(call.to_json())
    elif id_only and not failed:
        say(call.id)
    elif call.result is not None:
        say(readable(call.tool, call.result))
    if call.error and not session.json:
        remark(f"{call.state}: {call.error.message} [{call.error.reason}]" + (call.id and f"\ncall {call.id}"))
    if failed:
        raise typer.Exit(1)


def show_event(event: Event) -> None:
    data = event.data
    if event.kind == "progress":
        total = f"/{data['total']}" if "total" in data else ""
        remark(f"progress {data.get('progress')}{total} {data.get('message', '')}".rstrip())
    elif event.kind == "held":
        remark(f"held by the rule {', '.join(data['rules'])}. {data.get('message', '')}".rstrip())
        remark(f"It waits for an approver to run: substrate approve {data['id']}")
    else:
        remark(f"{event.kind} {json.dumps(data, ensure_ascii=False)}")


def duration(text: str | None, flag: str) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{flag}: {error}.") from None


def read_arguments(given: str, advice: str = """Write the arguments like '{"name": "value"}'.""") -> bytes:
    """The text goes as it was written, so that the broker's strict reading is the only one."""
    if given == "-":
        source, text = "standard input", textfile.decode(sys.stdin.buffer.read(), "standard input")
    elif given.startswith("@"):
        source, text = given[1:], textfile.read_text(Path(given[1:]).expanduser())
    else:
        source, text = "the argument", given
    try:
        json.loads(text, parse_int=len)
        return text.strip().encode()
    except RecursionError:
        return text.encode()  # the broker names its limit
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{source} is not JSON: {error}. {advice}") from None


def read_value(given: str | None) -> Any:
    if given is None:
        return None
    try:
        text = read_arguments(given, """Write an object like '{"name": "value"}', and text like '"some text"'.""")
        return strictjson.parse(text, max_depth=strictjson.DEEPEST)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"That is not valid JSON: {error}.") from None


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
