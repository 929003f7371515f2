"""`substrate calls`."""

from typing import Annotated

import typer

from substrate.cli.options import Commands, argument
from substrate.cli.output import Answer, Table
from substrate.cli.results import call_answer, event_printer
from substrate.cli.session import Session

app = Commands(help="List, show, wait for and cancel calls.")

_Id = Annotated[str, argument("ID", "The call's id.")]


@app.command("list")
def list_calls(session: Session) -> Answer:
    """List the calls that have not ended. `substrate audit log` has the others."""
    calls = session.ask(session.widest("call_list"))["calls"]
    return Answer(calls, Table.of(calls, ["id", "agent", "tool", "started"], "No call is running."))


@app.command()
def show(session: Session, call_id: _Id) -> Answer:
    """Show a call with its stored request and result."""
    call = session.ask(session.widest("call_get"), id=call_id)
    texts = call | {"error": call["error"] and f"{call['error']['message']} [{call['error']['reason']}]"}
    shown = ("id", "agent", "tool", "state", "error", "body", "result", "late_result")
    return Answer(call, (f"{name:<12} {texts[name]}" for name in shown if texts[name]))


@app.command()
def wait(
    session: Session,
    call_id: _Id,
    after: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Skip the events up to this one.")] = 0,
) -> Answer:
    """Follow one of your calls and print its result. Ctrl-C leaves it running."""
    return call_answer(session.client.wait(call_id, check=False, on_event=event_printer(session), after=after))


@app.command()
def cancel(session: Session, call_id: _Id) -> Answer:
    """Cancel a call."""
    call = session.ask(session.widest("call_cancel"), id=call_id)
    return Answer(call, f"The call is {call['state']}. {call['error']['message'] if call['error'] else ''}".rstrip())
