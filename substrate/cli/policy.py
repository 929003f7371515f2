"""`substrate policy`: what the gate would do."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import read_arguments, read_grant
from substrate.cli.moments import WHEN_HELP, parse_moment
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, remark, say
from substrate.cli.session import Session
from substrate.policy.rules.settings import OPA_SERVER, RULES

app = typer.Typer(help="Find out what the rights and rules do, without calling anything.")

_TABLE_ROWS = 50
_FATES = {"allow": "allowed", "hold": "held by", "deny": "denied by", "error": "error in", "not_allowed": "no right"}
_LEFT_OUT = {"refused": "refused, and so kept no arguments", "pruned": "pruned"}


@app.command()
@with_session
def explain(
    session: Session,
    tool: Annotated[str, typer.Argument(help="provider.tool")],
    agent: Annotated[str, typer.Option(metavar="NAME", help="Who makes the call.")],
    arguments: Annotated[str, typer.Argument(help="A JSON object, @FILE, or - for standard input.")] = "{}",
    attested: Annotated[bool, typer.Option("--attested", help="It shows a token, and does not sign.")] = False,
    door: Annotated[str, typer.Option(metavar="NAME", help="Such as mcp. Only grpc takes signed calls.")] = "grpc",
    involved: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An agent that caused or delegated the call.")
    ] = None,
    grant: Annotated[str | None, typer.Option(metavar="FILE", help="It calls under this grant.")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Assume this time, such as 2026-03-01T09:00+01:00.")
    ] = None,
) -> None:
    """Say, check by check, why a call would pass or not. Exits with 1 if it would be refused."""
    answer = session.ask(
        "admin.policy_explain",
        agent=agent,
        tool=tool,
        arguments=_object(arguments),
        signed=not attested and door in ("grpc", "embedded"),
        door=door,
        involved=involved,
        grant=None if grant is None else str(read_grant(grant)),
        at=parse_moment("--at", at),
    )
    if session.json:
        print_json(answer)
    else:
        rows = ([step["check"], step["outcome"], _details(step)] for step in answer["checks"])
        print_table(["check", "state", "what it asks"], rows, empty="")
        say("\n" + _conclusion(answer))
    if answer["verdict"] == "refuse":
        raise typer.Exit(1)


@app.command()
@with_session
def test(
    session: Session,
    file: Annotated[Path, typer.Argument(help="The proposed config.")],
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=WHEN_HELP)] = None,
) -> None:
    """Replay recorded calls against a config's rules and rights, and list what would change. It loads nothing."""
    from substrate.daemon.config import load_config

    config = load_config(file.absolute())
    proposal = config.settings.model_dump(mode="json", include={"rules", "agents", "groups"}, exclude_unset=True)
    changes, counts = _replay(session, proposal, parse_moment("--since", since))
    if session.json:
        return print_json({"changes": changes, **counts})
    if changes:
        rows = (
            [*(change[name] for name in ("id", "agent", "tool")), _fate(change["now"]), _fate(change["proposed"])]
            for change in changes[-_TABLE_ROWS:]
        )
        print_table(["id", "agent", "tool", "now", "proposed"], rows, empty="")
    say("\n" * bool(changes) + f"{len(changes)} of {counts['replayed']} replayed calls would change.")
    if left_out := [f"{counts[kind]} {why}" for kind, why in _LEFT_OUT.items() if counts[kind]]:
        say(f"Could not be replayed: {'; '.join(left_out)}.")
    if len(changes) > _TABLE_ROWS:
        remark(f"These are the latest {_TABLE_ROWS}. --json lists them all.")
    if observed := [rule.name for rule in config[RULES] if rule.mode == "observe"]:
        remark(f"Rules that only observe change nothing, and were left out: {', '.join(observed)}.")
    return remark("The OPA server was not asked.") if config[OPA_SERVER] else None


def _replay(session: Session, proposal: JsonObject, since: str | None) -> tuple[list[JsonObject], Counter[str]]:
    changes: list[JsonObject] = []
    counts, cursor = Counter[str](), None
    while True:
        page = session.ask("admin.policy_test", config=proposal, since=since, cursor=cursor)
        changes += page["changes"]
        counts.update({kind: page[kind] for kind in ("replayed", *_LEFT_OUT)})
        if (cursor := page["next"]) is None:
            return changes[::-1], counts


def _object(given: str) -> JsonObject:
    try:
        arguments = strictjson.parse(read_arguments(given))
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise SubstrateError(Reason.BAD_USAGE, 'The arguments must be a JSON object, such as {"name": "value"}.')
    return arguments


def _details(step: JsonObject) -> str:
    found = dict(step["found"])
    lines = [f"  {rule}: {said.replace('allow', 'does not apply')}" for rule, said in found.pop("rules", {}).items()]
    lines += [f"  {name}: {_plain(value)}" for name, value in found.items() if name not in ("denied_by", "held_by")]
    return "\n".join([step["about"], *lines])


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else strictjson.dumps(value, ensure_ascii=False)


def _conclusion(answer: JsonObject) -> str:
    if error := answer["error"]:
        return f"It would be refused: {error['message']} [{error['reason']}]"
    if answer["joins"]:
        return f"It would join the held call {answer['joins']}, which asked the same."
    needs = [
        f"{hold['approvals']} approval{'s' * (hold['approvals'] > 1)}"
        + (f" from {' or '.join(hold['approvers'])}" if hold["approvers"] else "")
        + f" ({hold['rule']})"
        for hold in answer["holds"]
    ]
    return f"It would be held for {' and '.join(needs)}." if needs else "It would pass."


def _fate(fate: JsonObject) -> str:
    return f"{_FATES[fate['verdict']]} {', '.join(fate['rules'])}".strip()
