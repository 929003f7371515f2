"""`substrate policy`: what the gate would do."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import WHEN_HELP, misuse, misusing, parse_moment, read_arguments, read_grant
from substrate.cli.options import Commands, option
from substrate.cli.output import Answer, Remark, Table, View, as_text, plural
from substrate.cli.session import Session
from substrate.policy.rules.settings import OPA_SERVER, RULES

app = Commands(help="Find out what the rights and rules do, without calling anything.")

_TABLE_ROWS = 50
_FATES = {"allow": "allowed", "hold": "held by", "deny": "denied by", "error": "error in", "not_allowed": "no right"}
_LEFT_OUT = {"refused": "refused, and so kept no arguments", "pruned": "pruned"}


@app.command()
def explain(
    session: Session,
    tool: Annotated[str, typer.Argument(help="provider.tool")],
    agent: Annotated[str, option("NAME", "Who makes the call.")],
    arguments: Annotated[str, typer.Argument(help="A JSON object, @FILE, or - for standard input.")] = "{}",
    attested: Annotated[bool, option("--attested", "It shows a token, and does not sign.")] = False,
    door: Annotated[str, option("NAME", "Such as mcp. Only grpc takes signed calls.")] = "grpc",
    involved: Annotated[list[str] | None, option("NAME", "An agent that caused or delegated the call.")] = None,
    grant: Annotated[str | None, option("FILE", "It calls under this grant.")] = None,
    at: Annotated[str | None, option("WHEN", "Assume this time, such as 2026-03-01T09:00+01:00.")] = None,
) -> Answer:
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
    rows = ([step["check"], step["outcome"], _details(step)] for step in answer["checks"])
    table = Table(["check", "state", "what it asks"], rows)
    return Answer(answer, table, "\n" + _conclusion(answer), failed=answer["verdict"] == "refuse")


@app.command()
def test(
    session: Session,
    file: Annotated[Path, typer.Argument(help="The proposed config.")],
    since: Annotated[str | None, option("WHEN", WHEN_HELP)] = None,
) -> Answer:
    """Replay recorded calls against a config's rules and rights, and list what would change. It loads nothing."""
    from substrate.daemon.config import load_config

    config = load_config(file.absolute())
    proposal = config.settings.model_dump(mode="json", include={"rules", "agents", "groups"}, exclude_unset=True)
    changes, counts = _replay(session, proposal, parse_moment("--since", since))
    observed = ", ".join(rule.name for rule in config[RULES] if rule.mode == "observe")
    return Answer(
        {"changes": changes, **counts},
        _changes_view(changes, counts),
        Remark(f"Rules that only observe change nothing, and were left out: {observed}.") if observed else None,
        Remark("The OPA server was not asked.") if config[OPA_SERVER] else None,
    )


def _changes_view(changes: list[JsonObject], counts: Counter[str]) -> Iterator[View]:
    if changes:
        latest = changes[-_TABLE_ROWS:]
        rows = ([one["id"], one["agent"], one["tool"], _fate(one["now"]), _fate(one["proposed"])] for one in latest)
        yield Table(["id", "agent", "tool", "now", "proposed"], rows), ""
    yield f"{len(changes)} of {counts['replayed']} replayed calls would change."
    if left_out := [f"{counts[kind]} {why}" for kind, why in _LEFT_OUT.items() if counts[kind]]:
        yield f"Could not be replayed: {'; '.join(left_out)}."
    if len(changes) > _TABLE_ROWS:
        yield Remark(f"These are the latest {_TABLE_ROWS}. --json lists them all.")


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
    with misusing("The arguments are not valid JSON: {}."):
        arguments = strictjson.parse(read_arguments(given))
    if not isinstance(arguments, dict):
        raise misuse('The arguments must be a JSON object, such as {"name": "value"}.')
    return arguments


def _details(step: JsonObject) -> str:
    found = dict(step["found"])
    lines = [
        f"  {rule}: {verdict.replace('allow', 'does not apply')}" for rule, verdict in found.pop("rules", {}).items()
    ]
    lines += [f"  {name}: {as_text(value)}" for name, value in found.items() if name not in ("denied_by", "held_by")]
    return "\n".join([step["about"], *lines])


def _conclusion(answer: JsonObject) -> str:
    if error := answer["error"]:
        return f"It would be refused: {error['message']} [{error['reason']}]"
    if answer["joins"]:
        return f"It would join the held call {answer['joins']}, which asked the same."
    needs = [
        plural(hold["approvals"], "approval")
        + (f" from {' or '.join(hold['approvers'])}" if hold["approvers"] else "")
        + f" ({hold['rule']})"
        for hold in answer["holds"]
    ]
    return f"It would be held for {' and '.join(needs)}." if needs else "It would pass."


def _fate(fate: JsonObject) -> str:
    return f"{_FATES[fate['verdict']]} {', '.join(fate['rules'])}".strip()
