"""Makes a call for someone at a terminal, and tells them how it goes."""

import sys

from substrate.base import strictjson
from substrate.cli.arguments import duration, read_arguments, read_grant
from substrate.cli.forms import terminal_inputs
from substrate.cli.output import print_json, remark, say
from substrate.cli.results import readable
from substrate.cli.session import Session
from substrate.model.call import Call, Event, State


def make_call(
    session: Session,
    tool: str,
    arguments: str,
    idempotency_key: str | None,
    timeout: str | None,
    no_wait: bool,
    grant: str | None,
) -> None:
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
        sys.exit(1)


def show_event(event: Event) -> None:
    data = event.data
    if event.kind == "progress":
        total = f"/{data['total']}" if "total" in data else ""
        remark(f"progress {data.get('progress')}{total} {data.get('message', '')}".rstrip())
    elif event.kind == "held":
        remark(f"held by the rule {', '.join(data['rules'])}. {data.get('message', '')}".rstrip())
        remark(f"It waits for an approver to run: substrate approve {data['id']}")
    else:
        remark(f"{event.kind} {strictjson.dumps(data, ensure_ascii=False)}")
