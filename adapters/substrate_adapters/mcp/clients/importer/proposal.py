"""An import before it changes anything: the faults that stop it, and how it is shown without its secrets."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from substrate.adapter import Config, JsonObject, Reason, Secrets, SubstrateError
from substrate.base.names import fit_name
from substrate.base.textfile import read_text
from substrate.config.model import Include
from substrate.config.secrets import HIDDEN, in_command, in_request
from substrate.daemon.config import config_path, load_config
from substrate_adapters.mcp.clients.client_file import ClientFile, read_client_file
from substrate_adapters.mcp.clients.dialects import OTHER
from substrate_adapters.mcp.clients.importer import timeouts
from substrate_adapters.mcp.clients.importer.plan import Plan, Situation, added_variables, move_behind, plan_import
from substrate_adapters.mcp.clients.importer.record import HomeBroker, Record, Setting
from substrate_adapters.mcp.clients.importer.transfer import right_to
from substrate_adapters.mcp.clients.includes import borrow
from substrate_adapters.mcp.clients.pointers import ThisBroker
from substrate_adapters.mcp.servers.entry import SECTION


@dataclass(frozen=True, slots=True)
class Proposal:
    """An import that is ready to be shown, and then carried out."""

    file: ClientFile
    record: Record
    situation: Situation
    plan: Plan
    settings: list[Setting]

    @property
    def changes_anything(self) -> bool:
        return bool(self.plan.steps or self.settings)


def propose(session: HomeBroker, include: Include, agent: str | None, *, running: bool) -> Proposal:
    if not include.client and (earlier := Record.load(session.home, include.path)):
        include = include.model_copy(update={"client": earlier.likely_client})  # what gave it away may have moved
    file = read_client_file(include, read_text(include.path), importing=True)
    if not file.servers:
        raise SubstrateError(Reason.BAD_FILE, file.emptiness())
    record, situation = _survey(session, file, agent, running=running)
    plan = plan_import(file, situation)
    record.stayed = [tuple(map(str, server.where)) for server in file.servers if server.name in plan.staying]
    pointed = [move.where for server in file.servers if (move := move_behind(server, file, record.moves))]
    servers, settings = list(dict.fromkeys([*pointed, *(step.move.where for step in plan.steps)])), []
    plan.notes += timeouts.cautions(file, servers)
    try:
        settings = timeouts.lacking(file, servers) if servers else []
    except SubstrateError as error:
        plan.notes.append(f"{error.message} Mend it and import again, or a first session may lack these servers.")
    return Proposal(file, record, situation, plan, settings)


def _survey(session: HomeBroker, file: ClientFile, agent: str | None, *, running: bool) -> tuple[Record, Situation]:
    path, home = file.source.path, session.home
    config_file = config_path(home, running=running)
    config = load_config(config_file) if config_file.exists() else None
    if config and (config.owner or config_file.resolve() == path.resolve()):
        raise SubstrateError(
            Reason.BAD_USAGE,
            f"The broker serves {config_file} as it is, and has no config of its own to move servers to. Stop it, "
            "start it with plain `substrate serve`, and run this again.",
        )
    record = Record.load(home, path) or Record(file=path, client=file.dialect.name, config=config_file)
    record.client = file.dialect.name
    if record.config != config_file:
        raise SubstrateError(
            Reason.CONFLICT, f"{path} was imported into {record.config}, which the broker no longer uses. --undo that."
        )
    usual = "mcp-client" if file.dialect.name == OTHER.name else file.dialect.name
    agent = agent or (record.moves[-1].agent if record.moves else usual)
    agents = session.ask("admin.agent_list")["agents"] if running else []
    providers = _provider_names(session, config, path) if config else []
    _check_agent(session, agent, agents, providers)
    return record, Situation(
        home=home,
        broker=ThisBroker.of(config, home),
        agent=agent,
        entries=(config.sections.get(SECTION) if config else None) or {},
        taken=["operator", *providers, *(one["name"] for one in agents)],
        earlier=record.moves,
        others=[move for other in record.others(home) for move in other.moves],
    )


def _provider_names(session: HomeBroker, config: Config, leaving: Path) -> list[str]:
    """Without those that are included from the file at hand: their copies take over their names."""
    own = [name for section in config.sections.values() if isinstance(section, dict) for name in section]
    borrowed, _ = borrow(config, session.home)
    included = [one.server.name for one in borrowed if one.path.resolve() != leaving.resolve()]
    return [fit_name(name) for name in (*own, *included)]


def _check_agent(session: HomeBroker, name: str, agents: list[JsonObject], providers: list[str]) -> None:
    key = session.home.key_path(name)
    agent = next((agent for agent in agents if agent["name"].lower() == name.lower()), None)
    if name.lower() in map(str.lower, providers):
        problem = f"A provider is called {name}."
    elif agent is None:
        return
    elif agent["name"] != name or agent["state"] != "active":
        problem = f"The name {agent['name']} is taken by an agent that is {agent['state']}."
    elif agent["declared"] or name == "operator":
        problem = f"The rights of the agent {name} are not an import's to change."
    elif not key.exists() or session.home.key(name).did != agent["did"]:
        problem = f"The key of the agent {name} is not in {key.parent}."
    else:
        return
    raise SubstrateError(Reason.CONFLICT, f"{problem} Choose another agent for this client with --agent NAME.")


_REFERENCE = re.compile(r"(?<!\$)\$\{(?:file:[^}]+|\w+(?::-)?)\}")
_DEFAULT = re.compile(r"(\$\{(?:env:)?\w+:-)[^}]+\}")
_URL = re.compile(r"\w+://\S+")
_TOKEN_LIKE = re.compile(r"(?<![\w/@.-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}")
_SCHEMES = ("", "Bearer", "Basic", "Token")


def describe(proposal: Proposal) -> str:
    file, plan = proposal.file, proposal.plan
    lines = _describe_steps(proposal) if plan.steps else [f"Nothing in {file.source.path} is left to move."]
    for setting in proposal.settings:
        was = "" if setting.before is None else f" (was {json.dumps(setting.before, default=str)})"
        lines += [f"\nSo that {file.dialect.title} waits while a broker starts, {setting.file}:", f"  + {setting}{was}"]
    lines += [f"note: {note}" for note in plan.notes]
    lines += [f"{name} stays with {file.dialect.title}. {cause}" for name, cause in plan.staying.items()]
    return "\n".join(lines)


def _describe_steps(proposal: Proposal) -> list[str]:
    file, plan = proposal.file, proposal.plan
    lines = [f"The broker's config, {proposal.record.config}:"]
    for name in dict.fromkeys(step.move.name for step in plan.steps):
        changes = plan.changes.get(name, {})
        if kept := {key: value for key, value in changes.items() if value is not None}:
            lines.append(f"  + {name}: {json.dumps(masked(kept), ensure_ascii=False)}")
        if dropped := [key for key in changes if key not in kept]:
            lines.append(f"  - {name}: {', '.join(dropped)}")
        if not changes:
            lines.append(f"    {name} is already there")
    if rights := dict.fromkeys(right_to(step.move) for step in plan.steps if not step.renews):
        lines.append(f"\nThe agent {proposal.situation.agent} may use: {' '.join(rights)}")
    lines.append(f"\nThe file of {file.dialect.title}, {file.source.path}:")
    for step in plan.steps:
        pointer = _DEFAULT.sub(rf"\1{HIDDEN}}}", json.dumps(_without_added(step.pointer), ensure_ascii=False))
        lines += [f"  {'.'.join(step.move.where)}", f"    - {', '.join(step.written)}", f"    + {pointer}"]
    return lines


def _without_added(pointer: JsonObject) -> JsonObject:
    """The values that its owner has put in a pointer may be secrets."""
    keys = [key for key in ("env", "environment") if key in pointer]
    return pointer | {key: pointer[key] | dict.fromkeys(added_variables(pointer, key), HIDDEN) for key in keys}


def masked(entry: JsonObject) -> JsonObject:
    """A value in `env` or `headers` is shown only if it is a reference. Elsewhere, what looks secret is hidden."""
    secrets = _secrets_in(entry)
    shown = {key: _hide(secrets, value) if key in ("command", "args", "url") else value for key, value in entry.items()}
    for key in {"env", "headers"} & entry.keys():
        shown[key] = {name: value if _only_refers(value) else HIDDEN for name, value in entry[key].items()}
    if not _only_refers(entry.get("oauth", {}).get("client_secret", "")):
        shown["oauth"] = entry["oauth"] | {"client_secret": HIDDEN}
    return shown


def _secrets_in(entry: JsonObject) -> Secrets:
    words = [*entry.get("command", "").split(), *entry.get("args", ()), entry.get("url", "")]
    found = [*in_command(words, {}), *in_command(" ".join(words).split(), {}), *_TOKEN_LIKE.findall(" ".join(words))]
    for url in _URL.findall(" ".join(words)):
        with suppress(ValueError):
            found += in_request(url, {})
    return Secrets(value for value in found if not _only_refers(value))


def _hide(secrets: Secrets, value: Any) -> Any:
    if isinstance(value, list):
        return [_hide(secrets, word) for word in value]
    return _DEFAULT.sub(rf"\1{HIDDEN}}}", secrets.hide(value))


def _only_refers(value: str) -> bool:
    return _REFERENCE.sub("", value).strip() in _SCHEMES
