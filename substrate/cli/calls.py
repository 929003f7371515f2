"""`substrate calls`."""

from typing import Annotated

import typer

from substrate.cli.making import report, show_event
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, say
from substrate.cli.session import Session

app = typer.Typer(help="List, show, wait for and cancel calls.")

_Id = Annotated[str, typer.Argument(metavar="ID", help="The call's id.")]


@app.command("list")
@with_session
def list_calls(session: Session) -> None:
    """List the calls that have not ended. `substrate audit log` has the others."""
    calls = session.ask(session.widest("call_list"))["calls"]
    if session.json:
        return print_json(calls)
    columns = ["id", "agent", "tool", "started"]
    return print_table(columns, ([call[name] for name in columns] for call in calls), empty="No call is running.")


@app.command()
@with_session
def show(session: Session, call_id: _Id) -> None:
    """Show a call with its stored request and result."""
    call = session.ask(session.widest("call_get"), id=call_id)
    if session.json:
        return print_json(call)
    call["error"] = call["error"] and f"{call['error']['message']} [{call['error']['reason']}]"
    shown = ("id", "agent", "tool", "state", "error", "body", "result", "late_result")
    return say("\n".join(f"{name:<12} {call[name]}" for name in shown if call[name]))


@app.command()
@with_session
def wait(
    session: Session,
    call_id: _Id,
    after: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Skip the events up to this one.")] = 0,
) -> None:
    """Follow one of your calls and print its result. Ctrl-C leaves it running."""
    on_event = None if session.json else show_event
    report(session, session.client.wait(call_id, check=False, on_event=on_event, after=after))


@app.command()
@with_session
def cancel(session: Session, call_id: _Id) -> None:
    """Cancel a call."""
    call = session.ask(session.widest("call_cancel"), id=call_id)
    if session.json:
        return print_json(call)
    return say(f"The call is {call['state']}. {call['error']['message'] if call['error'] else ''}".rstrip())
