"""`substrate agent`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import read_key
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import misuse
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Remark, Table, confirmed, plural, warnings_of
from substrate.cli.session import Session
from substrate.client.blocking import Client
from substrate.daemon.keys import key_at
from substrate.model.call import CallError

app = Commands(help="Enrol agents, and manage their rights and keys.")

_Name = Annotated[str, typer.Argument(help="The agent's name.")]
_Patterns = Annotated[list[str] | None, argument("[PATTERN]...", "TOOL or TOOL:OBJECT, as globs.")]
_Groups = Annotated[list[str] | None, option("--group GROUP", "May be repeated.")]
_Did = Annotated[
    str | None, typer.Option(help="A key that the agent keeps to itself. Without it, one is made in the home.")
]


@app.command()
def add(
    session: Session,
    name: _Name,
    allow: Annotated[list[str] | None, option("PATTERN", "A right, such as 'files.read_*'. May be repeated.")] = None,
    group: _Groups = None,
    did: _Did = None,
) -> Answer:
    """Enrol an agent. It can do only what its rights and groups name."""
    path = session.home.key_path(name)
    session.client.info()
    fresh = did is None and not path.exists()
    try:
        # The key is on disk before the broker hears of it, so no agent is ever enrolled with a key that was lost.
        agent = session.ask("admin.agent_add", name=name, did=did or key_at(path).did, allow=allow, groups=group)
    except CallError:
        if fresh:
            path.unlink()
        raise
    sentence = f"Enrolled {name} as {agent['did']}." + ("" if did else f"\nIts key is in {path}.")
    advice = Remark(f"It can call nothing yet. Give it rights with `substrate agent allow {name} PATTERN`.")
    return Answer(agent, sentence, warnings_of(agent), None if allow or group else advice)


@app.command("list")
def list_agents(session: Session) -> Answer:
    """List the agents."""
    agents = session.ask("admin.agent_list")["agents"]
    rows = ([a["name"], _state(a), "config" if a["declared"] else "cli", *_lists(a), a["did"]] for a in agents)
    return Answer(agents, Table(["agent", "state", "from", "groups", "rights", "did"], rows, "There are no agents."))


@app.command()
def allow(session: Session, name: _Name, patterns: _Patterns = None, group: _Groups = None) -> Answer:
    """Give an agent rights or groups."""
    return _change_rights(session, "admin.agent_allow", name, patterns, group)


@app.command()
def disallow(session: Session, name: _Name, patterns: _Patterns = None, group: _Groups = None) -> Answer:
    """Take rights or groups from an agent."""
    return _change_rights(session, "admin.agent_disallow", name, patterns, group)


@app.command()
def rotate(
    session: Session,
    name: _Name,
    did: _Did = None,
    stop_runs: Annotated[
        bool | None, option("--stop-runs/--keep-runs", "What becomes of its open runs. Default: ask, or keep them.")
    ] = None,
) -> Answer:
    """Give an agent a new key, and retire its old one for good. Its open runs go on, unless you stop them."""
    agent, sentence = _replace_key(session, name, did)
    session.tell(sentence, warnings_of(agent))
    session.close()  # the key that it used may be the one just retired
    try:
        return Answer(agent | _offer_to_stop(session, name, stop_runs))
    except SubstrateError as error:
        trouble = f"Any open runs of {name} go on. They could not be listed or stopped: {error.message}"
        advice = f"If the old key was stolen, an operator runs: substrate agent stop-runs {name}"
        return Answer(agent, alerts=[trouble, advice], failed=bool(stop_runs))


@app.command("stop-runs")
def stop_all_runs(session: Session, name: _Name) -> Answer:
    """Stop an agent's open runs. They make no more calls, and their undos are left to `substrate workflow undo`."""
    return Answer({"runs": _stop_runs(session, name)})


@app.command()
def pause(session: Session, name: _Name) -> Answer:
    """Stop an agent at once, with its streams, running calls and delegates, until `resume`."""
    done = session.ask("admin.agent_pause", name=name)
    sentence = f"Paused {name}." if done["changed"] else f"{name} was paused already."
    return Answer(done, f"{sentence} To let it go on: substrate agent resume {name}", warnings_of(done))


@app.command()
def resume(session: Session, name: _Name) -> Answer:
    """Let a paused agent go on."""
    done = session.ask("admin.agent_resume", name=name)
    return Answer(done, f"Resumed {name}." if done["changed"] else f"{name} was not paused.", warnings_of(done))


@app.command()
def revoke(session: Session, name: _Name) -> Answer:
    """End an agent for good: its key, tokens, streams and running calls."""
    done = session.ask("admin.agent_revoke", name=name)
    return Answer(done, f"Revoked {name}.", warnings_of(done))


def _replace_key(session: Session, name: str, did: str | None) -> tuple[JsonObject, str]:
    path = session.home.key_path(name)
    if did:
        agent = session.ask("admin.agent_rotate", name=name, did=did)
        return agent, f"{name} is now {did}."
    pending = path.with_suffix(".pem.new")
    answer_was_lost = pending.exists() and _standing(pending, name, session) == "current"
    if path.exists() and _standing(path, name, session) != ("retired" if answer_was_lost else "current"):
        raise SubstrateError(
            Reason.CONFLICT,
            f"{path} is not the key that {name} has at this broker, so nothing was changed. "
            "Give another --home, or make a key with `substrate key new FILE` and give its --did.",
        )
    if answer_was_lost:
        agent = {"name": name, "did": read_key(pending).did}
    else:
        session.client.info()
        try:
            agent = session.ask("admin.agent_rotate", name=name, did=key_at(pending).did)
        except CallError:
            pending.unlink()
            raise
    pending.replace(path)
    return agent, f"{name} is now {agent['did']}.\nIts key is in {path}."


def _offer_to_stop(session: Session, name: str, stop: bool | None) -> JsonObject:
    runs = session.listing("admin.workflow_list", "runs", agent=name, limit=500)
    if runs and not session.json:
        rows = ([one[field] for field in ("id", "workflow", "status", "started")] for one in runs)
        table = Table(["id", "workflow", "state", "started"], rows)
        session.tell(f"\n{name} has {plural(len(runs), 'open run')}:", table)
        if stop is None:
            stop = confirmed("If the old key was stolen, a thief may have started them. Stop them?")
        if not stop:
            session.tell(Remark(f"They go on. If the old key was stolen, run: substrate agent stop-runs {name}"))
    return {"open_runs": [one["id"] for one in runs], "stopped_runs": _stop_runs(session, name) if stop else []}


def _stop_runs(session: Session, name: str) -> list[str]:
    stopped: list[str] = session.ask("admin.workflow_stop", name=name)["runs"]
    undos = (Remark(f"To take back what it did: substrate workflow undo {id}") for id in stopped)
    session.tell(f"Stopped {plural(len(stopped), 'run')} of {name}.", undos)
    return stopped


def _change_rights(
    session: Session, tool: str, name: str, patterns: list[str] | None, groups: list[str] | None
) -> Answer:
    if not (patterns or groups):
        raise misuse("Give at least one PATTERN or --group.")
    agent = session.ask(tool, name=name, allow=patterns, groups=groups)
    member_of, rights = _lists(agent)
    sentence = f"{name} has the rights: {rights or 'none'}" + (member_of and f"\nand the groups: {member_of}")
    return Answer(agent, sentence, warnings_of(agent))


def _standing(key: Path, name: str, session: Session) -> Literal["current", "retired", "foreign"]:
    """What the broker makes of a key as this agent's. Showing it the key takes no right, unlike listing agents."""
    with Client(home=session.home.path, url=session.url, key=key, ca=session.ca) as client:
        try:
            return "current" if client.info().agent == name else "foreign"
        except SubstrateError as error:
            if error.reason == Reason.PAUSED:  # said only to a current key
                return "current" if error.details.get("agent") == name else "foreign"
            if error.reason not in (Reason.REVOKED, Reason.UNAUTHENTICATED):
                raise
            return "retired" if error.reason == Reason.REVOKED else "foreign"


def _state(agent: JsonObject) -> str:
    return "paused" if agent["paused"] else str(agent["state"])


def _lists(agent: JsonObject) -> tuple[str, str]:
    return " ".join(agent["groups"]), " ".join(agent["allow"])
